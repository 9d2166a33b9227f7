#pragma once

#include "plan/points.h"

namespace moat::plan {

struct LoadResult {
  int32_t users = 0;
  double output_tokens_per_second = 0;
  double ttft_seconds = 0;
  double tpot_seconds = 0;
};

struct Limits {
  std::optional<double> ttft_seconds;
  std::optional<double> tpot_seconds;

  bool allow(const LoadResult& result) const;
};

inline constexpr double kUserResolution = 1.1;

// One server under loads whose requests are all alike.
class LoadCurve {
 public:
  LoadCurve(Setup setup, const Load& load, const Constants& constants);

  const Setup& setup() const { return setup_; }
  const Load& load() const { return load_; }
  const MemoryPlan& memory() const { return memory_; }
  // 0 if the model or one request does not fit.
  int32_t most_users() const;

  LoadResult at(int32_t users) const;
  // Powers of two, and the most.
  std::vector<LoadResult> sweep() const;
  // The most users, up to `wanted`, that stay within the limits; to a factor of kUserResolution.
  std::optional<LoadResult> highest_within(const Limits& limits, int32_t wanted = kMaxUsers) const;

  // Without simulating: users and a throughput that `highest_within` will not pass.
  LoadResult ceiling_within(const Limits& limits, int32_t wanted = kMaxUsers) const;

  std::optional<double> dollars_per_million_tokens(const LoadResult& result) const;

 private:
  Setup setup_;
  Load load_;
  Factors factors_;
  MemoryPlan memory_;
};

}  // namespace moat::plan
