#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define MOAT_HOST_DEVICE __host__ __device__
#else
#define MOAT_HOST_DEVICE
#endif

namespace moat {

using TokenId = int32_t;

// An absent token, slot, page, state or expert.
inline constexpr int32_t kNone = -1;

// Tokens in a cache page. Prefixes are shared in whole pages.
inline constexpr int kPageTokens = 64;

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

template <typename T, typename U>
MOAT_HOST_DEVICE constexpr auto ceil_div(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T, typename U>
MOAT_HOST_DEVICE constexpr auto round_up(T value, U multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace moat
