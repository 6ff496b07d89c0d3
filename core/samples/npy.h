#ifndef NFORGE_CORE_SAMPLES_NPY_H_
#define NFORGE_CORE_SAMPLES_NPY_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/base/data_type.h"
#include "core/base/shape.h"
#include "core/base/shared_bytes.h"

namespace nforge::core {

// An array as NumPy saves it.
class NpyArray {
 public:
  static bool IsNpy(std::string_view file) { return file.starts_with("\x93NUMPY"); }

  // Throws Refusal for a damaged file, and for anything but real numbers and booleans.
  explicit NpyArray(const SharedBytes& file);

  const Shape& shape() const { return shape_; }
  bool is_float() const { return kind_ == 'f'; }

  // Elements in row-major order, from the one numbered `first` on.
  template <typename Real>
  void Read(int64_t first, std::span<Real> out) const;

 private:
  Shape shape_;
  // NumPy's letter: f, i, u or b.
  char kind_ = 'f';
  int bytes_ = 4;
  SharedBytes data_;
};

// What comes before the row-major elements in an .npy file.
std::string NpyHeader(DataType type, const Shape& shape);

}  // namespace nforge::core

#endif  // NFORGE_CORE_SAMPLES_NPY_H_
