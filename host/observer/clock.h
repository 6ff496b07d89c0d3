#ifndef NFORGE_HOST_OBSERVER_CLOCK_H_
#define NFORGE_HOST_OBSERVER_CLOCK_H_

#include <chrono>

namespace nforge {

using Clock = std::chrono::steady_clock;

inline double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline double SecondsNow() { return Seconds(Clock::now().time_since_epoch()); }
inline Clock::duration Duration(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace nforge

#endif  // NFORGE_HOST_OBSERVER_CLOCK_H_
