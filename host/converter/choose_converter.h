#ifndef NFORGE_HOST_CONVERTER_CHOOSE_CONVERTER_H_
#define NFORGE_HOST_CONVERTER_CHOOSE_CONVERTER_H_

#include <span>

#include "host/converter/converter.h"

namespace nforge::host {

// The converter for normalized options; null if none is to run. FAILED_PRECONDITION if none has the
// version or the features that they ask for, and INVALID_ARGUMENT if it does not know the target.
absl::StatusOr<const Converter*> ChooseConverter(std::span<const Converter> converters,
                                                 const neutron::v1::CompileOptions& options);

}  // namespace nforge::host

#endif  // NFORGE_HOST_CONVERTER_CHOOSE_CONVERTER_H_
