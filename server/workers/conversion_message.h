#ifndef SERVER_WORKERS_CONVERSION_MESSAGE_H_
#define SERVER_WORKERS_CONVERSION_MESSAGE_H_

#include "core/backend/neutron/conversion.h"
#include "neutron/worker/v1/worker.pb.h"

namespace nforge::server {

// A conversion without its files, which travel as parts.

inline void Write(const core::Conversion& conversion, neutron::worker::v1::Conversion& message) {
  message.set_outcome(conversion.outcome);
  message.set_failure(conversion.failure);
  message.set_other_version(conversion.other_version);
}

inline void Read(const neutron::worker::v1::Conversion& message, core::Conversion& conversion) {
  const bool is_known = message.outcome() >= 0 && message.outcome() <= core::Conversion::kBadOutput;
  conversion.outcome = is_known ? static_cast<core::Conversion::Outcome>(message.outcome())
                                : core::Conversion::kBadOutput;
  conversion.failure = message.failure();
  conversion.other_version = message.other_version();
}

}  // namespace nforge::server

#endif  // SERVER_WORKERS_CONVERSION_MESSAGE_H_
