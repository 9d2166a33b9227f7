#pragma once

#include "plan/memory.h"
#include "plan/work.h"

namespace moat::plan {

// What a load generator would see over three requests from each user.
struct Timings {
  Work first_token;
  Work between_tokens;  // of one request
  Work per_token;       // of the whole server: one over its throughput
};

// Runs moat's scheduler against the cost model, with the other engines' limits and habits for those. The load's
// requests must fit. `factors` pick the median request and size moat's prefill chunks, and so matter little.
Timings simulate(const Setup& setup, const MemoryPlan& memory, const Load& load, const Factors& factors);

}  // namespace moat::plan
