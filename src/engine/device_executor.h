#pragma once

#include "engine/download.h"
#include "engine/routing_census.h"
#include "engine/step_graphs.h"
#include "sched/step_plan.h"
#include "store/prefix_store.h"

namespace moat {

// Turns plans into forward passes and tokens on one rank. The results of a stage that does not sample are empty.
class DeviceExecutor final : public Executor {
 public:
  DeviceExecutor(std::unique_ptr<const Rank> rank, int32_t most_in_flight, bool uses_graphs);

  void submit(const StepPlan& plan) override;
  std::optional<StepResult> poll(bool wait) override;
  std::optional<ProposedTokens> poll_proposals(bool wait) override;
  void apply_masks(const StepMasks& masks) override;
  void start_transfer(Transfer transfer) override { store_->start(std::move(transfer)); }
  std::optional<TransferResult> poll_transfer() override { return store_ ? store_->poll() : std::nullopt; }

  const Rank& rank() const { return *rank_; }
  // Transfers need one.
  void attach(std::unique_ptr<PrefixStore> store) { store_ = std::move(store); }
  const RoutingCensus& start_routing_census(const KimiConfig& model) { return census_.emplace(*rank_, model); }

 private:
  // Where one plan's result arrives.
  struct Frame {
    std::unique_ptr<Event> started;
    std::unique_ptr<Event> ended;
    Download<Outcome> outcomes;
    Download<TokenScore> scores;
    Download<TokenScore> prompt_scores;
    Download<float> survival;
    Download<TokenId> next_proposals;
    Download<float> next_confidence;
  };

  // How the device shared out the rows of a step that awaits masks, and the draft's proposals in them.
  struct Placed {
    std::unique_ptr<Event> arrived;
    Download<Sequence> sequences;
    Download<TokenId> tokens;
  };

  struct LaidOutPlan {
    StepPlan plan;
    std::vector<Sequence> sequences;
    StepShape shape;  // views `sequences`
  };

  // A step with prefill runs for far longer than its launches take.
  bool replays(const StepShape& shape) const { return graphs_ && shape.chunks.empty(); }
  Frame& open_frame() { return frames_[submitted_ % frames_.size()]; }
  void run(const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape);
  void finish(const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape);
  void draft(std::span<const Sequence> stepping, bool replays);
  int32_t score_prompts(const StepPlan& plan, std::span<const Sequence> sequences);

  std::unique_ptr<const Rank> rank_;
  std::unique_ptr<PrefixStore> store_;
  std::optional<StepGraphs> graphs_;
  std::optional<RoutingCensus> census_;
  std::vector<Frame> frames_;
  Placed placed_;
  std::optional<LaidOutPlan> awaiting_masks_;
  int64_t submitted_ = 0;  // in full, so without that one
  int64_t returned_ = 0;
};

}  // namespace moat
