// measure RUNS PROGRAM ARGUMENT...
//
// Prints the median seconds of a whole process, and its peak memory in bytes. A child of Python
// would start with Python's peak. The last argument gets the run's number appended.

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  std::vector<double> times(std::max(1L, std::strtol(argv[1], nullptr, 10)));
  rusage usage = {};
  const std::string last = argv[argc - 1];
  for (double& seconds : times) {
    std::string numbered = last + std::to_string(&seconds - times.data());
    argv[argc - 1] = numbered.data();
    const auto start = std::chrono::steady_clock::now();
    pid_t child = 0;
    int status = 0;
    if (posix_spawn(&child, argv[2], nullptr, nullptr, argv + 2, environ) != 0 ||
        wait4(child, &status, 0, &usage) != child || status != 0)
      return 1;
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::printf(R"({"seconds": %f, "peak": %ld})", times[times.size() / 2], usage.ru_maxrss * 1024);
}
