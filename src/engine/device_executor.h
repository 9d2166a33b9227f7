#pragma once

#include "engine/download.h"
#include "engine/routing_census.h"
#include "engine/step_graphs.h"
#include "sched/step_plan.h"

namespace moat {

// Turns plans into forward passes and tokens on one rank. The results of a stage that does not sample are empty.
class DeviceExecutor final : public Executor {
 public:
  DeviceExecutor(std::unique_ptr<const Rank> rank, int32_t most_in_flight, bool uses_graphs);

  void submit(const StepPlan& plan) override;
  std::optional<StepResult> poll(bool wait) override;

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

  void run(const StepPlan& plan, std::span<const Sequence> sequences, const StepShape& shape);
  void draft(std::span<const Sequence> stepping, bool replays);
  int32_t score_prompts(const StepPlan& plan, std::span<const Sequence> sequences);

  std::unique_ptr<const Rank> rank_;
  std::optional<StepGraphs> graphs_;
  std::optional<RoutingCensus> census_;
  std::vector<Frame> frames_;
  int64_t submitted_ = 0;
  int64_t returned_ = 0;
};

}  // namespace moat
