#pragma once

#include "plan/memory.h"
#include "plan/work.h"
#include "sched/step_cost.h"

namespace moat::plan {

// What a load generator would see over a whole run, ramp and drain included.
struct Timings {
  Work first_token;
  Work between_tokens;  // of one request
  Work per_token;       // of the whole server: one over its throughput
};

// Runs moat's scheduler against the cost model, with the other engines' limits and habits for those. The load's
// requests must fit. `factors` pick the median request and size moat's prefill chunks.
Timings simulate(const Setup& setup, const MemoryPlan& memory, const Load& load, const Factors& factors);

// What moat's scheduler has learnt of prefill once it has timed a few steps. It sizes chunks by that.
StepCost learnt_cost(const Setup& setup, int32_t rows, const Factors& factors);

// Far quicker than a simulation, and hopeful: a run with no ramp or drain, whose prompts cost only their arithmetic.
struct SteadyState {
  double decoding_seconds = 0;   // between one request's tokens, if no prompt came between them
  double per_token_seconds = 0;  // of the whole server
};
SteadyState steady_state(const Setup& setup, const Load& load, const Factors& factors);

}  // namespace moat::plan
