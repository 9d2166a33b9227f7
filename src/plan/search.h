#pragma once

#include "plan/curve.h"

namespace moat::plan {

// What is absent is searched.
struct SearchSpace {
  std::vector<GpuSpec> gpus;
  std::optional<int32_t> tp;
  std::optional<int32_t> pp;
  std::optional<int32_t> dcp;
  std::optional<int32_t> proposals;
};

struct Choice {
  LoadCurve curve;
  LoadResult result;  // of each server
  int32_t servers = 1;
  double dollars_per_hour = 0;  // of them all
  double dollars_per_million_tokens = 0;
};

// The `count` cheapest deployments that meet the limits, in order: by the hour if they must serve `users`, and
// otherwise by the token. GPUs with no price are left out.
std::vector<Choice> search(const Setup& base, const SearchSpace& space, const Load& load, const Limits& limits,
                           std::optional<int32_t> users, const Constants& constants, size_t count = 12);

}  // namespace moat::plan
