#include "engine/pipeline_executor.h"

#include <algorithm>
#include <limits>

#include "ops/reference/reference.h"

namespace moat {

void PipelineExecutor::submit(const StepPlan& plan) {
  StepPlan resolved = plan;
  const std::span stepping(resolved.sequences.begin(),
                           std::ranges::find(resolved.sequences, SequenceKind::kPrefill, &PlannedSequence::kind));
  for (PlannedSequence& planned : stepping) {
    const Slot& slot = slots_[planned.sequence.slot];
    planned.last_token = slot.last_token;
    planned.sequence.replay_rows = slot.replay_rows;
  }

  std::vector<float> survival;
  if (plan.runs_draft) {
    // One that has just joined the others can do without for a round.
    const auto has_proposals = [&](const PlannedSequence& planned) {
      return !slots_[planned.sequence.slot].proposals.empty();
    };
    if (std::ranges::none_of(stepping, has_proposals)) draft_now(plan, stepping);
    survival = place_proposals(resolved, stepping);
    resolved.runs_draft = false;
    resolved.draft_ahead = DraftAhead::kAfterStep;
  }
  stages_->submit(resolved);
  flights_.push_back({std::move(resolved.sequences), std::move(survival)});
}

// This drains the pipeline, which is rare: while drafting goes on, each step leaves the next one's proposals.
void PipelineExecutor::draft_now(const StepPlan& plan, std::span<const PlannedSequence> stepping) {
  const StepPlan order{
      .sequences = {stepping.begin(), stepping.end()}, .pages = plan.pages, .draft_ahead = DraftAhead::kInsteadOfStep};
  stages_->submit(order);
  flights_.push_back({.sequences = order.sequences, .is_for_scheduler = false});
  while (!flights_.empty()) receive(/*wait=*/true);
}

// Cuts each sequence to its share of the rows, puts its proposals in the plan, and returns their chances.
std::vector<float> PipelineExecutor::place_proposals(StepPlan& plan, std::span<PlannedSequence> stepping) const {
  const auto count = static_cast<int32_t>(stepping.size());
  std::vector<Sequence> sequences;
  std::vector<TokenId> proposals(stepping.size() * block_);
  std::vector<float> confidence(proposals.size(), -std::numeric_limits<float>::infinity());
  for (int32_t i = 0; i < count; ++i) {
    const Slot& slot = slots_[stepping[i].sequence.slot];
    sequences.push_back(stepping[i].sequence);
    std::ranges::copy(slot.proposals, proposals.begin() + i * block_);
    std::ranges::copy(slot.confidence, confidence.begin() + i * block_);
  }

  const auto first_token = static_cast<int32_t>(plan.tokens.size());
  plan.tokens.resize(first_token + plan.stepping_rows);
  std::vector<float> survival(proposals.size());
  reference::place_proposals({.sequences = sequences.data(),
                              .row_budget = &plan.stepping_rows,
                              .proposals = dense_matrix(proposals.data(), count, block_),
                              .confidence = dense_matrix(confidence.data(), count, block_),
                              .tokens = plan.tokens.data() + first_token,
                              .survival = dense_matrix(survival.data(), count, block_)});
  for (int32_t i = 0; i < count; ++i) {
    stepping[i].sequence.rows = sequences[i].rows;
    stepping[i].first_token = first_token + sequences[i].first_row + 1;
  }
  return survival;
}

bool PipelineExecutor::receive(bool wait) {
  std::optional<StepResult> result = stages_->poll(wait);
  if (!result) return false;
  Flight& flight = flights_.front();
  for (size_t i = 0; i < flight.sequences.size(); ++i) {
    Slot& slot = slots_[flight.sequences[i].sequence.slot];
    if (flight.is_for_scheduler) {
      const Outcome& outcome = result->outcomes[i];
      const int32_t accepted = std::max(outcome.token_count - 1, 0);
      slot = {.last_token = std::max(outcome.tokens[accepted], 0), .replay_rows = accepted};
    }
    if (i * block_ < result->next_proposals.size()) {
      const auto proposals = std::span(result->next_proposals).subspan(i * block_, block_);
      const auto confidence = std::span(result->next_confidence).subspan(i * block_, block_);
      slot.proposals.assign(proposals.begin(), proposals.end());
      slot.confidence.assign(confidence.begin(), confidence.end());
    }
  }
  result->survival = std::move(flight.survival);
  if (flight.is_for_scheduler) results_.push_back(std::move(*result));
  flights_.pop_front();
  return true;
}

std::optional<StepResult> PipelineExecutor::poll(bool wait) {
  if (results_.empty() && !receive(wait)) return std::nullopt;
  StepResult result = std::move(results_.front());
  results_.pop_front();
  return result;
}

}  // namespace moat
