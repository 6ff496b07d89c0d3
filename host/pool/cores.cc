#include "host/pool/cores.h"

#include <algorithm>

namespace nforge::host {

Cores::Seat::Seat(Cores& cores, bool is_parallel) : cores_(cores), is_parallel_(is_parallel) {
  const Lock lock(cores_.mutex_);
  cores_.seats_.push_back(this);
}

Cores::Seat::~Seat() {
  const Lock lock(cores_.mutex_);
  cores_.seats_.remove(this);
}

int Cores::Seat::threads() const {
  if (!is_parallel_) return 1;
  const Lock lock(cores_.mutex_);
  int free = cores_.count_, sharers = 1, older = 0;
  for (const Seat* seat : cores_.seats_) {
    if (seat == this) {
      older = sharers - 1;
    } else if (seat->is_parallel_) {
      ++sharers;
    } else {
      --free;
    }
  }
  // The oldest get what does not divide.
  return std::max(free / sharers + (older < free % sharers ? 1 : 0), 1);
}

}  // namespace nforge::host
