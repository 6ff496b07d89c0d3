#ifndef NFORGE_CORE_GRAPH_LIMITS_H_
#define NFORGE_CORE_GRAPH_LIMITS_H_

#include <cstdint>

namespace nforge::core {

// What a graph may contain. docs/api.md lists the same figures.
inline constexpr int64_t kMaxGraphFileBytes = (int64_t{1} << 31) - 1;  // Protocol Buffers' own.
inline constexpr int64_t kMaxArchiveBytes = int64_t{32} << 30;         // Most of it is never read.
inline constexpr int64_t kMaxWeightBytes = int64_t{1} << 31;
inline constexpr int kMaxNodes = 4'000'000;
// No limit: from this size on, a model's file is used in place and not copied.
inline constexpr size_t kLargeFileBytes = size_t{16} << 20;
inline constexpr int kMaxNameBytes = 4096;
inline constexpr int kMaxArguments = 64;
inline constexpr int kMaxListDepth = 8;
inline constexpr int kMaxGraphRank = 16;
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 40;

// As a file, and again when they are unpacked.
inline constexpr uint64_t kMaxSampleBytes = (uint64_t{2} << 30) - 1;
// The samples of one request times the multiply-accumulates of its model.
inline constexpr double kMaxSampleWork = 1e13;

}  // namespace nforge::core

#endif  // NFORGE_CORE_GRAPH_LIMITS_H_
