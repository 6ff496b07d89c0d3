#ifndef NFORGE_CORE_FRONTEND_PROTO_PARSE_COST_H_
#define NFORGE_CORE_FRONTEND_PROTO_PARSE_COST_H_

#include <cstdint>
#include <string_view>

#include "google/protobuf/descriptor.h"

namespace nforge::core {

// Two bytes can become a message of a hundred. These estimate the memory that parsing will take
// beyond the input's own size, without taking any.
uint64_t ParseCost(std::string_view wire, const google::protobuf::Descriptor& type);

// For the text or JSON form of any message.
uint64_t ParseCostOfText(std::string_view file);

}  // namespace nforge::core

#endif  // NFORGE_CORE_FRONTEND_PROTO_PARSE_COST_H_
