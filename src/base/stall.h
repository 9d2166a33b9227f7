#pragma once

namespace moat {

inline constexpr double kDefaultStallSeconds = 30;
// One layer of a large model's prefill can keep a CPU busy for minutes, so its steps get this many times as long.
inline constexpr double kCpuStepAllowance = 10;

}  // namespace moat
