#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sched/acceptance.h"
#include "sched/config.h"
#include "sched/cost_model.h"

namespace moat {

// Chooses how many proposals a step verifies, for the most tokens a second. `load` is the step without them.
class SpeculationPolicy {
 public:
  SpeculationPolicy(const SpeculationConfig& config, const CostModel& costs) : config_(config), costs_(costs) {}

  // For a draft model, whose confidences come after the choice: a total of at most `offered`, or 0 not to draft.
  int32_t choose_total(StepLoad load, int32_t offered);
  // For proposals that the host has, with a chance of 0 where there is none: how many of each sequence's.
  std::vector<int32_t> choose_each(const StepLoad& load, Survival claimed);

  // A step that verified proposals has come back.
  void observe(Survival claimed, std::span<const Outcome> outcomes);

 private:
  int32_t choose(StepLoad load, int32_t offered, const GainCurve& gains);
  int32_t fill_graph(const StepLoad& load, int32_t proposals) const;

  const SpeculationConfig& config_;
  const CostModel& costs_;
  Calibration calibration_;
  GainCurve recent_gains_;
  double recent_weight_ = 0;
  int64_t rounds_seen_ = 0;
  int64_t steps_since_observed_ = 0;
  double plain_seconds_ = 0;  // since a step last verified anything
};

}  // namespace moat
