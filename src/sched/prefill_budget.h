#pragma once

#include <vector>

#include "sched/admission.h"
#include "sched/cost_model.h"

namespace moat {

struct Chunk {
  std::shared_ptr<Run> run;
  int32_t rows = 0;
};

// Shares a step's prefill rows and time among the runs that have a prompt left.
class PrefillBudget {
 public:
  PrefillBudget(const SchedulerConfig& config, const CostModel& costs) : config_(config), costs_(costs) {}

  // From the fewest rows to the most. `load` comes with the stepping sequences, and the chunks are added to it.
  std::vector<Chunk> share(const Runs& running, StepLoad& load);

 private:
  int32_t affordable_rows(const StepLoad& load, int32_t context, int32_t most, double max_seconds) const;

  const SchedulerConfig& config_;
  const CostModel& costs_;
  bool shortest_first_ = false;
};

}  // namespace moat
