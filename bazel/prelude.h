// What most sources include, directly or not. It is compiled once, and put ahead of each of them.
// A source must still include what it uses: --config=apart and the linter leave this out.
#ifndef NFORGE_BAZEL_PRELUDE_H_
#define NFORGE_BAZEL_PRELUDE_H_

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <numbers>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "flatbuffers/flatbuffers.h"
#include "neutron/v1/quantized.pb.h"

#endif  // NFORGE_BAZEL_PRELUDE_H_
