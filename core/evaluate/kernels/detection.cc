#include <cmath>
#include <numeric>

#include "core/evaluate/kernels/kernel.h"
#include "flatbuffers/flexbuffers.h"

namespace nforge::core::evaluate {
namespace {

// Of TFLite_Detection_PostProcess, which decodes an SSD's boxes and suppresses those that overlap.
struct DetectionOptions {
  explicit DetectionOptions(const litert::OperatorView& op) {
    const std::string_view given = op.source().custom_options;
    const std::vector<uint8_t> bytes(given.begin(), given.end());
    Require(flexbuffers::VerifyBuffer(bytes.data(), bytes.size()), "its options are damaged");
    const flexbuffers::Map map = flexbuffers::GetRoot(bytes).AsMap();
    Require(!map["use_regular_nms"].AsBool() && map["max_classes_per_detection"].AsInt64() == 1,
            "it suppresses boxes for each class, or gives several classes for a box");
    detections = map["max_detections"].AsInt64();
    classes = map["num_classes"].AsInt64();
    Require(detections > 0 && detections <= 1 << 16 && classes > 0,
            "its number of detections or classes is out of range");
    least_score = map["nms_score_threshold"].AsFloat();
    most_overlap = map["nms_iou_threshold"].AsFloat();
    scales = {map["y_scale"].AsFloat(), map["x_scale"].AsFloat(), map["h_scale"].AsFloat(),
              map["w_scale"].AsFloat()};
  }

  int64_t detections = 0, classes = 0;
  float least_score = 0, most_overlap = 0;
  std::array<double, 4> scales = {};
};

// Top, left, bottom and right.
using Box = std::array<float, 4>;

// Both are a centre and a size, with y before x.
Box Decode(const float* encoding, const float* anchor, const std::array<double, 4>& scales) {
  Box box = {};
  for (const int i : {0, 1}) {
    const auto centre = static_cast<float>(encoding[i] / scales[i] * anchor[2 + i] + anchor[i]);
    const auto half =
        static_cast<float>(0.5 * std::exp(encoding[2 + i] / scales[2 + i]) * anchor[2 + i]);
    box[i] = centre - half;
    box[2 + i] = centre + half;
  }
  return box;
}

float Overlap(const Box& a, const Box& b) {
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  if (area(a) <= 0 || area(b) <= 0) return 0;
  const auto side = [&](int i) {
    return std::max(std::min(a[2 + i], b[2 + i]) - std::max(a[i], b[i]), 0.0F);
  };
  const float common = side(0) * side(1);
  return common / (area(a) + area(b) - common);
}

}  // namespace

std::vector<Shape> DetectionShapes(const litert::OperatorView& op) {
  Require(op.output_count() == 4, "it needs four outputs");
  const int64_t count = DetectionOptions(op).detections;
  return {{1, count, 4}, {1, count}, {1, count}, {1}};
}

Kernel PrepareDetection(Preparation& op) {
  if (op.code() != Builtin::CUSTOM || op.source().custom_code != kDetectionOperator ||
      !op.AllAre(TensorType::FLOAT32, 3))
    return nullptr;
  const DetectionOptions options(op);
  const Shape &encodings = op.shape(0), &scores = op.shape(1);
  Require(Rank(encodings) == 3 && Rank(scores) == 3 && encodings[0] == 1 && scores[0] == 1 &&
              encodings[2] >= 4 && scores[1] == encodings[1] && scores[2] >= options.classes &&
              op.shape(2) == Shape{encodings[1], 4},
          "its boxes, scores and anchors do not fit each other");
  for (int i = 1; i < 4; ++i)
    Require(op.output(i).type == TensorType::FLOAT32, "a result is not float");
  return [=](const Operands& at) {
    struct Candidate {
      int64_t anchor, label;
      float score;
    };
    std::vector<Candidate> candidates;
    for (int64_t anchor = 0; anchor < scores[1]; ++anchor) {
      // The background comes first, if it has a score.
      const float* end = at.in<float>(1) + (anchor + 1) * scores[2];
      const float* best = std::max_element(end - options.classes, end);
      if (*best >= options.least_score)
        candidates.push_back({anchor, best - (end - options.classes), *best});
    }
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
    for (int i = 0; i < 3; ++i)
      std::fill_n(at.out<float>(i), options.detections * (i == 0 ? 4 : 1), 0);
    std::vector<Box> kept;
    for (const auto& [anchor, label, score] : candidates) {
      if (std::ssize(kept) == options.detections) break;
      const Box box = Decode(at.in<float>(0) + anchor * encodings[2], at.in<float>(2) + anchor * 4,
                             options.scales);
      if (std::ranges::any_of(
              kept, [&](const Box& better) { return Overlap(better, box) > options.most_overlap; }))
        continue;
      std::ranges::copy(box, at.out<float>(0) + 4 * kept.size());
      at.out<float>(1)[kept.size()] = static_cast<float>(label);
      at.out<float>(2)[kept.size()] = score;
      kept.push_back(box);
    }
    *at.out<float>(3) = static_cast<float>(kept.size());
  };
}

}  // namespace nforge::core::evaluate
