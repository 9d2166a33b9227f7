#pragma once

#include <span>

#include "ops/cluster.h"

namespace moat {

class ExpertTiers;

// One step's rows, on the device.
struct Batch {
  int32_t row_count = 0;
  const TokenId* tokens = nullptr;
  const Row* rows = nullptr;
  PageTable page_table;

  Sequences stepping;
  int32_t stepping_rows = 0;
  // The host knows all about prefill chunks. They come from the fewest rows to the most.
  std::span<const Sequence> chunks;

  // Chunks [first, first + count) as a kernel sees them.
  Sequences device_chunks(int32_t first, int32_t count) const {
    return {stepping.entries + stepping.count + first, count, chunks[first + count - 1].rows};
  }
};

// What a forward pass runs on, and over.
struct Pass {
  Ops& ops;
  Communicator& ranks;         // that share each layer
  Communicator& stripe_ranks;  // those of them that share out an MLA cache
  StageLink* stages;           // null if there is only one
  const Batch& batch;
  ExpertTiers* expert_tiers = nullptr;  // null if the device holds every expert
};

}  // namespace moat
