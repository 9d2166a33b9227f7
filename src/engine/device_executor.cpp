#include "engine/device_executor.h"

#include <utility>

#include "engine/plan_upload.h"

namespace moat {
namespace {

bool has_reached(Event& event, bool wait) {
  if (wait) event.wait();
  return wait || event.reached();
}

}  // namespace

DeviceExecutor::DeviceExecutor(std::unique_ptr<const Rank> rank, int32_t most_in_flight, bool uses_graphs)
    : rank_(std::move(rank)),
      placed_{.arrived = rank_->device().make_event(),
              .sequences = {rank_->device(), rank_->layout().capacity.slots},
              .tokens = {rank_->device(), rank_->layout().capacity.max_stepping_rows()}} {
  Device& device = rank_->device();
  const Capacity& capacity = rank_->layout().capacity;
  const int64_t proposals = int64_t{capacity.slots} * kMaxProposals;
  for (int32_t i = 0; i < most_in_flight; ++i) {
    frames_.push_back({.started = device.make_event(),
                       .ended = device.make_event(),
                       .outcomes = {device, capacity.slots},
                       .scores = {device, capacity.max_stepping_rows()},
                       .prompt_scores = {device, capacity.max_prefill_rows},
                       .survival = {device, proposals},
                       .next_proposals = {device, proposals},
                       .next_confidence = {device, proposals}});
  }
  if (uses_graphs) graphs_.emplace(*rank_);
}

void DeviceExecutor::submit(const StepPlan& plan) {
  ensure(submitted_ - returned_ < std::ssize(frames_), "more than {} plans are in flight", frames_.size());
  ensure(!awaiting_masks_, "a plan was submitted before the masks of the last");
  std::vector<Sequence> sequences = place_sequences(plan);
  const StepShape shape = shape_of_plan(plan, sequences);
  open_frame().started->record();
  upload_slot_changes(*rank_, plan);
  if (plan.draft_ahead != DraftAhead::kInsteadOfStep) run(plan, sequences, shape);
  if (plan.awaits_masks) {
    awaiting_masks_ = LaidOutPlan{plan, std::move(sequences), shape};
  } else {
    finish(plan, sequences, shape);
  }
}

std::optional<ProposedTokens> DeviceExecutor::poll_proposals(bool wait) {
  const auto& [plan, planned, shape] = awaiting_masks_.value();
  if (plan.runs_draft && !has_reached(*placed_.arrived, wait)) return std::nullopt;
  const std::vector<Sequence> sequences = plan.runs_draft ? placed_.sequences.values() : planned;
  const std::vector<TokenId> tokens =
      plan.runs_draft ? placed_.tokens.values() : known_tokens(plan, planned, shape.rows());
  ProposedTokens proposals;
  proposals.reserve(shape.stepping);
  for (const Sequence& sequence : std::span(sequences).first(shape.stepping)) {
    const auto rows = tokens.begin() + sequence.first_row;
    proposals.emplace_back(rows + 1, rows + sequence.rows);
  }
  return proposals;
}

void DeviceExecutor::apply_masks(const StepMasks& masks) {
  const auto [plan, sequences, shape] = std::exchange(awaiting_masks_, std::nullopt).value();
  if (rank_->layout().placement.samples() && !masks.words.empty()) {
    upload_masks(*rank_, masks);
    run_masks(*rank_, static_cast<int32_t>(masks.mask_of_draw.size()));
  }
  finish(plan, sequences, shape);
}

void DeviceExecutor::run(const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape) {
  const StepShape padded = replays(shape) ? graphs_->pad(shape) : shape;
  upload_batch(*rank_, plan, sequences, padded);
  if (plan.runs_draft) draft(sequences.first(shape.stepping), replays(shape));
  if (plan.runs_draft && plan.awaits_masks) {
    const BatchBuffers& batch = rank_->layout().step.target;
    placed_.sequences.start(batch.sequences, shape.stepping);
    placed_.tokens.start(batch.tokens, shape.stepping_rows);
    placed_.arrived->record();
  }
  replays(shape) ? graphs_->replay_target(padded) : run_target(*rank_, shape);
}

void DeviceExecutor::finish(const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape) {
  Frame& frame = open_frame();
  const RankLayout& layout = rank_->layout();
  const bool samples = plan.draft_ahead != DraftAhead::kInsteadOfStep && layout.placement.samples();
  const bool drafts_ahead = plan.draft_ahead != DraftAhead::kNo && layout.draft;

  if (samples) replays(shape) ? graphs_->replay_sampling(graphs_->pad(shape)) : run_sampling(*rank_, shape);
  const int32_t prompt_scores = samples ? score_prompts(plan, sequences) : 0;
  if (drafts_ahead) draft(std::span(sequences).first(shape.stepping), graphs_.has_value());

  const StepBuffers& step = layout.step;
  const bool wants_scores = samples && std::ranges::any_of(plan.sequences, &PlannedSequence::wants_scores);
  const int32_t proposals = shape.stepping * step.survival.cols;
  const Proposals next = drafts_ahead ? layout.draft->proposals(shape.stepping) : Proposals{};
  frame.outcomes.start(step.outcomes, samples ? std::ssize(sequences) : 0);
  frame.scores.start(step.scores, wants_scores ? shape.draws() : 0);
  frame.prompt_scores.start(step.prompt_scores, prompt_scores);
  frame.survival.start(step.survival.data, plan.runs_draft ? proposals : 0);
  frame.next_proposals.start(next.tokens.data, drafts_ahead ? proposals : 0);
  frame.next_confidence.start(next.confidence.data, drafts_ahead ? proposals : 0);
  if (census_ && shape.chunks.empty()) census_->sample(shape.stepping_rows);
  frame.ended->record();
  ++submitted_;
}

void DeviceExecutor::draft(std::span<const Sequence> stepping, bool replays) {
  const auto count = static_cast<int32_t>(stepping.size());
  upload_draft_batch(*rank_, stepping, replays ? graphs_->pad_draft(count) : count);
  replays ? graphs_->replay_draft(count) : run_draft(*rank_, count);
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
  if (!has_reached(*frame.ended, wait)) return std::nullopt;
  ++returned_;
  if (census_) census_->collect();
  StepResult result{frame.outcomes.values(),
                    frame.scores.values(),
                    frame.prompt_scores.values(),
                    frame.survival.values(),
                    frame.ended->seconds_since(*frame.started),
                    frame.next_proposals.values(),
                    frame.next_confidence.values()};
  for (float& confidence : result.next_confidence) confidence += rank_->layout().draft->confidence_bias();
  return result;
}

}  // namespace moat
