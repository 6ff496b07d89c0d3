#ifndef NFORGE_CORE_BASE_SHARED_BYTES_H_
#define NFORGE_CORE_BASE_SHARED_BYTES_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace nforge {

// Immutable bytes that keep their storage alive. Copies and slices share it.
class SharedBytes {
 public:
  SharedBytes() = default;
  SharedBytes(std::shared_ptr<const void> owner, std::string_view view)
      : owner_(std::move(owner)), view_(view) {}
  explicit SharedBytes(std::string bytes) {
    auto owner = std::make_shared<const std::string>(std::move(bytes));
    view_ = *owner;
    owner_ = std::move(owner);
  }

  // Bytes that something else keeps alive for long enough.
  static SharedBytes Borrow(std::string_view view) { return {nullptr, view}; }

  std::string_view view() const { return view_; }
  const char* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }

  SharedBytes Slice(size_t offset, size_t size = std::string_view::npos) const {
    return {owner_, view_.substr(offset, size)};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::string_view view_;
};

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_SHARED_BYTES_H_
