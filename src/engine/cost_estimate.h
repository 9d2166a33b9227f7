#pragma once

#include "engine/rank_layout.h"
#include "sched/step_cost.h"

namespace moat {

// From the bytes and operations of a rank's layout, and the device's rates.
StepCost estimate_step_cost(const Deployment& deployment, const RankLayout& layout, const DeviceInfo& device);

}  // namespace moat
