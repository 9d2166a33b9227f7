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
  int64_t expert_tiers =
      0;  // the experts that it holds, which `weights` then leaves out, and the room to run the others

  int64_t total() const { return weights + draft_weights + pages + states + workspace + expert_tiers; }
  std::string describe() const;
};

// Needs no device.
MemoryUse measure_memory(const Deployment& deployment, const Capacity& capacity);

// Keeps the sizes that `options` give, and picks the rest to suit the device's free memory. Throws an InputError that
// says what needs how much, and what would fit. Given `ram_bytes`, which a GPU's experts may take of its host, it puts
// experts in tiers if the weights do not fit or the options cap them.
Capacity fit_capacity(const Deployment& deployment, const EngineOptions& options, const DeviceInfo& device,
                      std::optional<int64_t> ram_bytes = std::nullopt);

// A host's memory that experts may take.
int64_t spare_host_bytes(int64_t total_bytes, int64_t free_bytes);

// Empty for a model or a stage without any.
ExpertSet expert_set(const Deployment& deployment);

// What two ranks can both hold. Each has its own expert slots, and those of `a` are kept.
Capacity least_of(Capacity a, const Capacity& b);

}  // namespace moat
