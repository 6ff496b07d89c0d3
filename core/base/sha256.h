#ifndef NFORGE_CORE_BASE_SHA256_H_
#define NFORGE_CORE_BASE_SHA256_H_

#include <memory>
#include <string>
#include <string_view>

struct SHA256state_st;

namespace nforge {

inline constexpr size_t kSha256Bytes = 32;

class Sha256Hasher {
 public:
  Sha256Hasher();
  Sha256Hasher(Sha256Hasher&&) noexcept;
  Sha256Hasher& operator=(Sha256Hasher&&) noexcept;
  ~Sha256Hasher();

  void Add(std::string_view bytes);
  // The raw digest.
  std::string Finish();

 private:
  std::unique_ptr<SHA256state_st> state_;
};

std::string Sha256(std::string_view bytes);
std::string HexSha256(std::string_view bytes);

}  // namespace nforge

#endif  // NFORGE_CORE_BASE_SHA256_H_
