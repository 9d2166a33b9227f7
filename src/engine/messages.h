#pragma once

#include "model/capacity.h"
#include "ops/cluster.h"
#include "sched/step_plan.h"

// What ranks tell each other, as bytes. All ranks run the same binary, so plain values are copied as they lie.
namespace moat {

// T is StepPlan, StepResult or Capacity. A message is never empty.
template <typename T>
Message encode(const T& value);
template <typename T>
T decode(const Message& message);

}  // namespace moat
