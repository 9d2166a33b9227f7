#pragma once

#include "model/capacity.h"
#include "sched/step_plan.h"

namespace moat {

// Runs prefill steps of several sizes and a decode step, so that the first request finds every kernel loaded, and a
// device that cannot run them fails at start. What they leave in the caches is never read.
void warm_up(Executor& executor, const Capacity& capacity);

}  // namespace moat
