#pragma once

#include "ops/experts.h"

namespace moat {

// One rank's routed experts, over all of its layers. An expert's key is layer * per_layer + its id.
struct ExpertSet {
  ExpertShape shape;  // of the rank's slice
  int32_t layers = 0;
  int32_t per_layer = 0;
  int32_t chosen = 0;  // by each row, in each layer

  int32_t total() const { return layers * per_layer; }
  int64_t slot_bytes() const { return round_up(shape.bytes(), 256); }
};

// How many experts each tier holds. What neither holds is read from disk.
struct ExpertSlots {
  bool has_gpu = false;
  int32_t gpu = 0;
  int32_t ram = 0;

  int32_t on_device() const { return has_gpu ? gpu : ram; }
  // RAM that cannot hold them all keeps no copies of the GPU's.
  int32_t only_on_disk(const ExpertSet& set) const { return gpu + ram < set.total() ? set.total() - gpu - ram : 0; }
};

}  // namespace moat
