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

// A block of masks for each stepping sequence.
void upload_draft_batch(const Rank& rank, std::span<const Sequence> stepping, int32_t padded_count);

}  // namespace moat
