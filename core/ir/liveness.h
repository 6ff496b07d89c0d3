#ifndef NFORGE_CORE_IR_LIVENESS_H_
#define NFORGE_CORE_IR_LIVENESS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace nforge::core::ir {

// A buffer is needed from one step to another, both included.
struct Lifetime {
  int first = 0;
  int last = 0;
  int64_t bytes = 0;

  bool Overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

// When each buffer of a program is needed: from its first write to its last read. The caller says
// what a step and a buffer are. Step -1 is before the program, and step `steps` after it.
class Liveness {
 public:
  Liveness(size_t buffers, int steps) : steps_(steps), lifetimes_(buffers, {steps, -1}) {}

  void SetBytes(int buffer, int64_t bytes) { lifetimes_[buffer].bytes = bytes; }
  void Write(int buffer, int step) {
    lifetimes_[buffer].first = std::min(lifetimes_[buffer].first, step);
  }
  // A buffer that has not been written by then is there from the start.
  void Read(int buffer, int step);

  // One that is never read ends before it starts.
  const Lifetime& operator[](int buffer) const { return lifetimes_[buffer]; }
  // For each step, the bytes of the buffers that are needed during it.
  std::vector<int64_t> BytesAtEachStep() const;

 private:
  int steps_;
  std::vector<Lifetime> lifetimes_;
};

}  // namespace nforge::core::ir

#endif  // NFORGE_CORE_IR_LIVENESS_H_
