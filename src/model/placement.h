#pragma once

#include "ops/communicator.h"

namespace moat {

// Which part of a model a rank holds.
struct Placement {
  Shard shard;   // of each layer's heads and widths
  Shard stage;   // of the layers
  Shard stripe;  // of the MLA cache, among consecutive ranks of its stage
  // It runs alone. Its layers share expert storage in rotation, and it samples whichever stage it is.
  bool is_rehearsal = false;

  bool is_first_stage() const { return stage.rank == 0; }
  bool is_last_stage() const { return stage.rank == stage.count - 1; }
  bool samples() const { return is_last_stage() || is_rehearsal; }
  // Stages then run on different ranks, and only the host can tell them what the last one drew.
  bool is_pipelined() const { return stage.count > 1 && !is_rehearsal; }

  // The last stage also has the head and the draft, so it gets no more layers than any other.
  int32_t first_layer(int32_t layers) const { return ceil_div(layers * stage.rank, stage.count); }
  int32_t end_layer(int32_t layers) const { return ceil_div(layers * (stage.rank + 1), stage.count); }
};

}  // namespace moat
