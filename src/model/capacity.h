#pragma once

#include <optional>

#include "ops/mla.h"
#include "store/expert_set.h"

namespace moat {

// The sizes for which memory is reserved.
struct Capacity {
  int32_t max_context = 0;
  int32_t slots = 0;
  int32_t max_prefill_rows = 0;
  int32_t max_proposals = 0;
  int32_t pages = 0;
  int32_t states = 0;
  CacheType cache_type = CacheType::kBf16;
  std::optional<ExpertSlots> expert_slots;  // absent if this rank's device holds every expert
  bool any_rank_tiers_experts = false;

  int32_t max_stepping_rows() const { return slots * (1 + max_proposals); }
  int32_t max_rows() const { return max_stepping_rows() + max_prefill_rows; }
  // Of the context, expanded at a time. Each slice reads and writes the partial result once, which costs little beside
  // four keys for each row.
  int32_t slice_tokens() const { return round_up(4 * max_prefill_rows, kPageTokens); }
};

}  // namespace moat
