#ifndef NFORGE_CORE_FRONTEND_SPELLING_PORT_CHANGES_H_
#define NFORGE_CORE_FRONTEND_SPELLING_PORT_CHANGES_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/frontend/spelling/term.h"
#include "neutron/v1/options.pb.h"

namespace nforge::core::spelling {

// The change that the options have for each of a model's ports, or null. It throws Refusal for one
// that names no port, or that a port cannot take.
struct PortChanges {
  PortChanges(const neutron::v1::CompileOptions& options, std::span<const std::string> input_names,
              std::span<const std::string> output_names);

  std::vector<const neutron::v1::PortChange*> inputs, outputs;
};

// The type that the application passes for an input of type `own`.
TensorType ChangedInput(const neutron::v1::PortChange& change, const TensorType& own);
// The axis of `shape` that a mean or a deviation varies along. Without channels_last that is axis 1
// or the last, whichever fits.
Shape ShapeOfChannels(const neutron::v1::PortChange& change, const Shape& shape, int64_t count);

// Adds the input, unless it is fixed, and returns what the model gets.
Ref AddChangedInput(GraphWriter& g, const neutron::v1::PortChange& change, const TensorType& own);
Ref ChangeOutput(GraphWriter& g, const neutron::v1::PortChange& change, Ref own);

}  // namespace nforge::core::spelling

#endif  // NFORGE_CORE_FRONTEND_SPELLING_PORT_CHANGES_H_
