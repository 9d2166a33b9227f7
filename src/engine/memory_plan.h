#pragma once

#include <string>

#include "engine/deployment.h"
#include "model/capacity.h"
#include "ops/device.h"

namespace moat {

// Bytes on one rank's device.
struct MemoryUse {
  int64_t weights = 0;
  int64_t draft_weights = 0;
  int64_t pages = 0;
  int64_t states = 0;
  int64_t workspace = 0;

  int64_t total() const { return weights + draft_weights + pages + states + workspace; }
  std::string describe() const;
};

// Needs no device.
MemoryUse measure_memory(const Deployment& deployment, const Capacity& capacity);

// Keeps the sizes that `options` give, and picks the rest to suit the device's free memory. Throws an InputError that
// says what needs how much, and what would fit.
Capacity fit_capacity(const Deployment& deployment, const EngineOptions& options, const DeviceInfo& device);

// What two ranks can both hold.
Capacity least_of(Capacity a, const Capacity& b);

}  // namespace moat
