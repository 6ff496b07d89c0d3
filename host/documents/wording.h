#ifndef NFORGE_HOST_DOCUMENTS_WORDING_H_
#define NFORGE_HOST_DOCUMENTS_WORDING_H_

#include <cstdint>
#include <string>

#include "neutron/v1/graph.pb.h"

namespace nforge {

// "512", "31.4 M"
std::string FormatCount(uint64_t count);
// "37 us", "2.8 ms": no more digits than an estimate has.
std::string FormatSeconds(double seconds);

// "99.9%". It is rounded down, so that 100% means all.
std::string FormatShare(uint64_t part, uint64_t whole);

// "conv_3 (features.2, model.py:14)"
std::string Locate(const std::string& node, const neutron::v1::Origin& origin);

}  // namespace nforge

#endif  // NFORGE_HOST_DOCUMENTS_WORDING_H_
