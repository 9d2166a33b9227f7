#pragma once

#include <functional>

#include "cluster/roster.h"
#include "cluster/vitals.h"

namespace moat::cluster {

// Why every rank must exit now.
struct Verdict {
  int32_t exit_status = 1;
  std::string reason;
};

// A thread on each rank that finds ranks which have died or stalled, and then ends the process, whatever its other
// threads are doing. Rank 0 trades heartbeats with all others, and each rank watches one process on its own host.
class Watchdog {
 public:
  // From the verdict to the exit, for errors to reach clients. mpirun kills all ranks 2 s after one has died.
  static constexpr std::chrono::milliseconds kFarewellTime{1200};

  // It uses `first_tag` and the next. `before_exit` is given a moment to run, on a thread of its own.
  Watchdog(Mailbox& mailbox, const Roster& roster, Tag first_tag, double silence_seconds,
           std::function<void()> before_exit);

  // Any thread may call the rest.
  void set_step_seconds(double seconds) { step_seconds_ = seconds; }
  void note_steps(int64_t queued, int64_t ended);
  // Opens a step that only the watchdog's end closes.
  void note_last_step() { ++queued_steps_; }
  // The launcher is ending the job, perhaps because a rank has died, so even a short silence is a death.
  void expect_death() { expects_death_ = true; }

  // Passes a verdict, unless there is one already.
  void report(Verdict verdict);
  std::optional<Verdict> verdict() const;

 private:
  void watch(const std::stop_token& stop);
  void listen(double now);
  void examine(double now);
  // `lost_rank` can hear nothing more.
  void convict(Verdict verdict, int32_t lost_rank);
  [[noreturn]] void end_process();

  Mailbox& mailbox_;
  const Roster& roster_;
  const Tag heartbeat_tag_;
  const Tag verdict_tag_;
  const double silence_seconds_;
  const std::function<void()> before_exit_;
  const std::vector<int32_t> partners_;  // with which heartbeats are traded
  const int32_t neighbour_;              // whose process is watched, or kNone
  Vitals vitals_;

  std::atomic<double> step_seconds_;
  std::atomic<int64_t> queued_steps_ = 0;
  std::atomic<int64_t> ended_steps_ = 0;
  std::atomic<bool> expects_death_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any has_verdict_;
  std::optional<Verdict> verdict_;
  std::jthread thread_;
};

}  // namespace moat::cluster
