#pragma once

#include "engine/rank.h"

// The device's work in a step. Each part reads the step from the rank's buffers, and depends on nothing but its
// arguments on the host, so it can be recorded as a graph.
namespace moat {

struct StepShape {
  int32_t stepping = 0;  // sequences, with padding
  int32_t stepping_rows = 0;
  bool verifies = false;
  std::span<const Sequence> chunks;

  int32_t rows() const { return chunks.empty() ? stepping_rows : chunks.back().first_row + chunks.back().rows; }
  int32_t draws() const { return stepping_rows + static_cast<int32_t>(chunks.size()); }
};

// Proposes for the first `sequences`, and shares the step's rows among them; a pipeline leaves that to the host.
void run_draft(const Rank& rank, int32_t sequences);

// The forward pass, up to the adjusted logits.
void run_target(const Rank& rank, const StepShape& shape);

// In the stage that samples, after run_target: applies the masks in the rank's buffers to the first `draws`.
void run_masks(const Rank& rank, int32_t draws);

// In the stage that samples, after those: sampling and acceptance.
void run_sampling(const Rank& rank, const StepShape& shape);

// After run_sampling: scores StepBuffers::scored_tokens [first_score, first_score + count) by the rows from
// `first_row`.
void score_prompt(const Rank& rank, int32_t first_row, int32_t first_score, int32_t count);

}  // namespace moat
