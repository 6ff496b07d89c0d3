#ifndef NFORGE_CORE_DRIVER_CACHE_KEY_H_
#define NFORGE_CORE_DRIVER_CACHE_KEY_H_

#include <string>
#include <vector>

#include "core/frontend/model.h"
#include "neutron/v1/report.pb.h"

namespace nforge::core {

// All that a result depends on, for normalized options and the converter that will run, if any. It
// does not depend on how the graph was encoded, on its name, or on its origins, and it needs none
// of the model's blobs.
neutron::v1::CacheKey ComputeCacheKey(const Model& model,
                                      const neutron::v1::CompileOptions& options,
                                      const neutron::v1::ConverterInfo* converter);

// The same in two steps: the digests of the graph and the weights, and then the rest.
neutron::v1::CacheKey DigestModel(const Model& model);
// What that gives for a .tflite or ONNX file with this SHA-256, in hexadecimal.
neutron::v1::CacheKey DigestsOfFile(std::string_view sha256);
void CompleteCacheKey(const neutron::v1::CompileOptions& options,
                      const neutron::v1::ConverterInfo* converter, neutron::v1::CacheKey& key);

// The digest under which a request's quantized model is cached, from the request's own key.
std::string QuantizationKey(neutron::v1::CacheKey key);

// The quoted names of the nodes that make two keys differ, position by position.
struct GraphDifference {
  std::vector<std::string> nodes;
  // Those that differ in their data only.
  std::vector<std::string> constants;
};

GraphDifference CompareGraphs(const neutron::v1::Graph& a, const neutron::v1::Graph& b);

}  // namespace nforge::core

#endif  // NFORGE_CORE_DRIVER_CACHE_KEY_H_
