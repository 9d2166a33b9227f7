#pragma once

#include "engine/step_program.h"
#include "sched/step_plan.h"

// Puts a plan into a rank's buffers.
namespace moat {

// The plan's sequences, with their rows laid out. The device lays out stepping rows again if the draft runs.
std::vector<Sequence> place_sequences(const StepPlan& plan);

// It refers to `sequences`.
StepShape shape_of_plan(const StepPlan& plan, std::span<const Sequence> sequences);

// Slot set-ups and page assignments.
void upload_slot_changes(const Rank& rank, const StepPlan& plan);

// Sequences and tokens, padded to `shape`.
void upload_batch(const Rank& rank, const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape);

void upload_masks(const Rank& rank, const StepMasks& masks);

// What each row of the batch holds, as far as the host knows.
std::vector<TokenId> known_tokens(const StepPlan& plan, std::span<const Sequence> sequences, int32_t rows);

// A block of mask tokens for each stepping sequence.
void upload_draft_batch(const Rank& rank, std::span<const Sequence> stepping, int32_t padded_count);

}  // namespace moat
