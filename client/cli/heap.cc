#include "client/cli/heap.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace nforge {

void UseHugePages() {
  // Addresses only: a page costs nothing until it is touched.
  constexpr int kReserve = 256 << 20;
  constexpr uintptr_t kHugePage = 2 << 20;
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 2 * kReserve);
  mallopt(M_TOP_PAD, kReserve);
  char* start = static_cast<char*>(sbrk(0));
  start += -reinterpret_cast<uintptr_t>(start) % kHugePage;
  void* volatile growth = std::malloc(kHugePage);
  if (const char* end = static_cast<char*>(sbrk(0)); end > start)
    madvise(start, end - start, MADV_HUGEPAGE);
  std::free(growth);
  // Only this first growth is to be large, and not later ones or each thread's arena.
  mallopt(M_TOP_PAD, 1 << 20);
}

}  // namespace nforge
