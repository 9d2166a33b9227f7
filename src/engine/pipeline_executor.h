#pragma once

#include <deque>
#include <memory>
#include <span>

#include "sched/step_plan.h"

namespace moat {

// Only the last stage of a pipeline samples and drafts, but the first needs the outcome. So the host keeps, for each
// slot, what a single stage keeps on its device, and writes it into the plans. A sequence must not be given a step
// while its last is in flight.
class PipelineExecutor final : public Executor {
 public:
  // `block` is the draft model's rows, or 0.
  PipelineExecutor(std::unique_ptr<Executor> stages, int32_t slots, int32_t block)
      : stages_(std::move(stages)), block_(block), slots_(slots) {}

  void submit(const StepPlan& plan) override;
  std::optional<StepResult> poll(bool wait) override;
  std::optional<ProposedTokens> poll_proposals(bool wait) override { return stages_->poll_proposals(wait); }
  void apply_masks(const StepMasks& masks) override { stages_->apply_masks(masks); }
  void start_transfer(Transfer transfer) override { stages_->start_transfer(std::move(transfer)); }
  std::optional<TransferResult> poll_transfer() override { return stages_->poll_transfer(); }

 private:
  struct Slot {
    TokenId last_token = 0;
    int32_t replay_rows = 0;
    std::vector<TokenId> proposals;  // empty unless they follow `last_token`
    std::vector<float> confidence;
  };
  struct Flight {
    std::vector<PlannedSequence> sequences;
    std::vector<float> survival;
    bool is_for_scheduler = true;
  };

  void draft_now(const StepPlan& plan, std::span<const PlannedSequence> stepping);
  std::vector<float> place_proposals(StepPlan& plan, std::span<PlannedSequence> stepping) const;
  bool receive(bool wait);

  std::unique_ptr<Executor> stages_;
  int32_t block_;
  std::vector<Slot> slots_;
  std::deque<Flight> flights_;
  std::deque<StepResult> results_;
};

}  // namespace moat
