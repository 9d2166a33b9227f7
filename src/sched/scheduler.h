#pragma once

#include <optional>
#include <vector>

#include "sched/config.h"
#include "sched/stats.h"
#include "sched/step_plan.h"

namespace moat {

// Requests and results go in; plans and updates come out. It knows no device and no clock, and is for one thread.
class Scheduler {
 public:
  explicit Scheduler(SchedulerConfig config);

  // Throws an InputError, and changes nothing, if the request exceeds max_context or could never fit in the pool.
  void add(RequestId id, Request request);
  // The request gets no further update. Does nothing if it has ended.
  void cancel(RequestId id);

  // Absent if nothing can run before a plan in flight comes back or a request is added.
  std::optional<StepPlan> next_plan();
  // Takes the result of the oldest plan in flight.
  std::vector<Update> complete(const StepResult& result);

  // Whether a request is unfinished or a plan is in flight.
  bool has_work() const;
  SchedulerStats stats() const;
};

}  // namespace moat
