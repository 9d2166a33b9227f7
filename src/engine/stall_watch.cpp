#include "engine/stall_watch.h"

#include <utility>

#include "base/log.h"

namespace moat {
namespace {

// With several ranks, the process is ended a second after the limit, and the dump must come first.
constexpr std::chrono::milliseconds kCheckPeriod{200};
constexpr int32_t kMaxWaitingLogged = 16;

}  // namespace

StallWatch::StallWatch(double limit_seconds, std::function<void()> report)
    : limit_(limit_seconds),
      report_(std::move(report)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void StallWatch::begin_step() {
  const std::lock_guard lock(mutex_);
  step_began_ = Clock::now();
}

void StallWatch::end_step() {
  const std::lock_guard lock(mutex_);
  step_began_.reset();
  if (std::exchange(is_stalled_, false)) log::warning("the stalled step has ended");
}

std::string StallWatch::stall() const {
  const std::lock_guard lock(mutex_);
  return is_stalled_ ? fmt::format("a step has run for more than {:g} s", limit_.count()) : "";
}

void StallWatch::watch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, stop, kCheckPeriod, [&] { return stop.stop_requested(); })) {
    if (is_stalled_ || !step_began_ || Clock::now() - *step_began_ < limit_) continue;
    const Clock::time_point began = *step_began_;
    lock.unlock();
    log::error("a step has run for more than {:g} s; if it is only slow, raise --stall-timeout", limit_.count());
    report_();
    lock.lock();
    // Only now, so that whoever sees the stall finds its report in the log.
    is_stalled_ = step_began_ == began;
  }
}

PlanSummary summarize(const StepPlan& plan) {
  PlanSummary summary{.stepping_rows = plan.stepping_rows, .runs_draft = plan.runs_draft};
  for (const PlannedSequence& planned : plan.sequences) {
    if (planned.kind == SequenceKind::kPrefill) {
      ++summary.chunks;
      summary.prefill_rows += planned.sequence.rows;
    } else {
      ++summary.stepping;
    }
  }
  return summary;
}

void log_scheduler_state(const SchedulerStats& stats, std::span<const PlanSummary> in_flight,
                         std::span<const RequestStatus> requests) {
  log::error(
      "scheduler: {} steps, {} running, {} waiting, {} preemptions; pages: {} free and {} cached of {}; "
      "states: {} free and {} cached of {}",
      stats.steps, stats.running, stats.waiting, stats.preemptions, stats.free_pages, stats.cached_pages,
      stats.total_pages, stats.free_states, stats.cached_states, stats.total_states);
  for (const PlanSummary& plan : in_flight) {
    log::error("plan in flight: {} sequences decode in {} rows{}, {} prefill in {} rows", plan.stepping,
               plan.stepping_rows, plan.runs_draft ? " with the draft" : "", plan.chunks, plan.prefill_rows);
  }
  int32_t waiting = 0;
  for (const RequestStatus& request : requests) {
    if (!request.is_running && ++waiting > kMaxWaitingLogged) continue;
    log::error("sequence {}: {}, {:.1f} s old, {} prompt tokens, {} of {} output, {} computed, {} pages",
               static_cast<uint64_t>(request.id), request.is_running ? "running" : "waiting", request.age_seconds,
               request.prompt_tokens, request.output_tokens, request.max_tokens, request.computed_tokens,
               request.pages);
  }
}

}  // namespace moat
