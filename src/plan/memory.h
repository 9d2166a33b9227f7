#pragma once

#include "engine/memory_plan.h"
#include "plan/setup.h"

namespace moat::plan {

struct MemoryPlan {
  MemoryUse use;  // of the fullest GPU
  int64_t cache_tokens = 0;
  int32_t max_running = 0;
  int32_t max_context = 0;
  int32_t prefill_rows = 0;
  int32_t states = 0;  // for moat: of running requests and snapshots
  std::optional<Setup::Tiers> tiers;
  std::string why_not;  // empty if it fits

  bool fits() const { return why_not.empty(); }
  // That can run at once.
  int32_t requests(const Load& load) const;
};

// For moat this is the server's own reckoning. vLLM splits its memory as requests arrive, so the load matters.
MemoryPlan plan_memory(const Setup& setup, const Load& load);

// On one GPU, for one request of the model's whole context: its cache, its state, and a prefill chunk's residual
// blocks.
int64_t full_context_bytes(const Setup& setup);

}  // namespace moat::plan
