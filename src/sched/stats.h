#pragma once

#include <array>

#include "sched/request.h"

namespace moat {

enum class Tier : int32_t { kDevice, kRam, kDisk };
inline constexpr size_t kTiers = 3;

// Of the prefix cache. Bytes are over all the ranks.
struct TierStats {
  int64_t capacity_bytes = 0;
  int64_t used_bytes = 0;
  int64_t hit_tokens = 0;  // of cached_prompt_tokens, those that no nearer tier had
  // To and from the tier above.
  int64_t read_bytes = 0;
  int64_t written_bytes = 0;
  int64_t failures = 0;
};

struct SchedulerStats {
  // Now.
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t total_pages = 0;
  int64_t free_pages = 0;
  int64_t cached_pages = 0;  // held by the prefix cache alone
  int64_t total_states = 0;
  int64_t free_states = 0;
  int64_t cached_states = 0;
  int64_t transfers = 0;  // between tiers
  std::array<TierStats, kTiers> tiers = {};

  // Since the start.
  int64_t steps = 0;
  int64_t prompt_tokens = 0;  // of admitted requests, cached or not
  int64_t cached_prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
  int64_t cancellations = 0;
  int64_t non_finite_failures = 0;
  int64_t verify_rounds = 0;  // one for each request in each step that verified a proposal of its
  int64_t proposed_tokens = 0;
  int64_t accepted_tokens = 0;
  std::array<int64_t, kMaxProposals> accepted_by_position = {};
};

struct RunProgress {
  RequestId id{};
  int32_t computed_tokens = 0;
  int32_t pages = 0;
};

}  // namespace moat
