#pragma once

#include "engine/deployment.h"
#include "model/capacity.h"
#include "ops/device.h"
#include "sched/step_cost.h"

namespace moat {

// From the bytes and operations of a rank's layout, and the device's rates.
StepCost estimate_step_cost(Deployment deployment, const Capacity& capacity, DeviceInfo device);

}  // namespace moat
