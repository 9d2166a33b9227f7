#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/generator.h"
#include "sched/step_plan.h"

namespace moat {

// A thread that notices when a step takes too long. It only reports, since the step may yet end.
class StallWatch {
 public:
  // `report` is called once for each stall, on the watch's thread.
  StallWatch(double limit_seconds, std::function<void()> report);

  void begin_step();
  void end_step();
  // Empty unless the present step has stalled.
  std::string stall() const;

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& stop);

  const std::chrono::duration<double> limit_;
  const std::function<void()> report_;

  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  std::optional<Clock::time_point> step_began_;
  bool is_stalled_ = false;
  std::jthread thread_;
};

// What a dump says of a plan.
struct PlanSummary {
  int32_t stepping = 0;
  int32_t stepping_rows = 0;
  int32_t chunks = 0;
  int32_t prefill_rows = 0;
  bool runs_draft = false;
};

PlanSummary summarize(const StepPlan& plan);

// Logs counts and ids, and never a token.
void log_scheduler_state(const SchedulerStats& stats, std::span<const PlanSummary> in_flight,
                         std::span<const RequestStatus> requests);

}  // namespace moat
