#ifndef NFORGE_CORE_QUANTIZER_MODEL_SOFTMAXES_H_
#define NFORGE_CORE_QUANTIZER_MODEL_SOFTMAXES_H_

#include <vector>

#include "core/quantizer/model/float_model.h"

namespace nforge::core::quantizer {

// A softmax over the last axis, and what is done to its scores on their way to it.
struct SoftmaxSite {
  int softmax = -1;
  // Before anything is added to them.
  TensorId scores = -1;
  // In order: the positions of views, scalings by a positive number, and additions.
  std::vector<int> steps;
  // For each step, what it adds, or -1.
  std::vector<TensorId> terms;
};

std::vector<SoftmaxSite> FindSoftmaxes(const FloatModel& model);

// For each tensor, whether a layer or a matrix product lies on a way to it, or on one from it.
struct Surroundings {
  explicit Surroundings(const ir::Program& program);

  std::vector<bool> is_after_layer, is_before_layer;
  bool has_layers = false;
  // A matrix product of two activations leads to it, as in a norm or an attention.
  std::vector<bool> is_after_product;
};

}  // namespace nforge::core::quantizer

#endif  // NFORGE_CORE_QUANTIZER_MODEL_SOFTMAXES_H_
