#include "engine/device_executor.h"

#include "engine/plan_upload.h"

namespace moat {

DeviceExecutor::DeviceExecutor(std::unique_ptr<const Rank> rank, int32_t most_in_flight, bool uses_graphs)
    : rank_(std::move(rank)) {
  Device& device = rank_->device();
  const Capacity& capacity = rank_->layout().capacity;
  for (int32_t i = 0; i < most_in_flight; ++i) {
    frames_.push_back({.started = device.make_event(),
                       .ended = device.make_event(),
                       .outcomes = {device, capacity.slots},
                       .scores = {device, capacity.max_stepping_rows()},
                       .prompt_scores = {device, capacity.max_prefill_rows},
                       .survival = {device, int64_t{capacity.slots} * kMaxProposals}});
  }
  if (uses_graphs) graphs_.emplace(*rank_);
}

void DeviceExecutor::submit(const StepPlan& plan) {
  ensure(submitted_ - returned_ < std::ssize(frames_), "more than {} plans are in flight", frames_.size());
  Frame& frame = frames_[submitted_++ % frames_.size()];
  const std::vector<Sequence> sequences = place_sequences(plan);
  const StepShape shape = shape_of_plan(plan, sequences);

  frame.started->record();
  upload_slot_changes(*rank_, plan);
  run(plan, sequences, shape);
  const int32_t prompt_scores = score_prompts(plan, sequences);

  const StepBuffers& step = rank_->layout().step;
  const bool wants_scores = std::ranges::any_of(plan.sequences, &PlannedSequence::wants_scores);
  frame.outcomes.start(step.outcomes, std::ssize(sequences));
  frame.scores.start(step.scores, wants_scores ? shape.draws() : 0);
  frame.prompt_scores.start(step.prompt_scores, prompt_scores);
  frame.survival.start(step.survival.data, plan.runs_draft ? shape.stepping * step.survival.cols : 0);
  if (census_ && shape.chunks.empty()) census_->sample(shape.stepping_rows);
  frame.ended->record();
}

void DeviceExecutor::run(const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape) {
  if (graphs_ && shape.chunks.empty()) {
    const StepShape padded = graphs_->pad(shape);
    upload_batch(*rank_, plan, sequences, padded);
    if (plan.runs_draft) graphs_->replay_draft(shape.stepping);
    graphs_->replay_target(padded);
    return;
  }
  // A step with prefill runs for far longer than its launches take.
  upload_batch(*rank_, plan, sequences, shape);
  if (plan.runs_draft) run_draft(*rank_, shape.stepping);
  run_target(*rank_, shape);
}

int32_t DeviceExecutor::score_prompts(const StepPlan& plan, std::span<const Sequence> sequences) {
  int32_t scored = 0;
  for (size_t i = 0; i < sequences.size(); ++i) {
    const PlannedSequence& planned = plan.sequences[i];
    if (planned.scored_rows == 0) continue;
    rank_->upload(rank_->layout().step.scored_tokens + scored,
                  std::span(plan.tokens).subspan(planned.first_token + 1, planned.scored_rows));
    score_prompt(*rank_, sequences[i].first_row, scored, planned.scored_rows);
    scored += planned.scored_rows;
  }
  return scored;
}

std::optional<StepResult> DeviceExecutor::poll(bool wait) {
  if (returned_ == submitted_) return std::nullopt;
  const Frame& frame = frames_[returned_ % frames_.size()];
  if (wait) {
    frame.ended->wait();
  } else if (!frame.ended->reached()) {
    return std::nullopt;
  }
  ++returned_;
  if (census_) census_->collect();
  return StepResult{frame.outcomes.values(), frame.scores.values(), frame.prompt_scores.values(),
                    frame.survival.values(), frame.ended->seconds_since(*frame.started)};
}

}  // namespace moat
