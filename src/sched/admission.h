#pragma once

#include <map>
#include <memory>
#include <vector>

#include "sched/run.h"
#include "sched/stats.h"

namespace moat {

// Oldest first.
using Runs = std::vector<std::shared_ptr<Run>>;

// Where the run of this arrival is, or belongs.
Runs::iterator place_of(Runs& runs, int64_t arrival);

// The jobs that wait, and the rules by which they start.
class Admission {
 public:
  Admission(const SchedulerConfig& config, PrefixCache& cache, Pool& slots)
      : config_(config), cache_(cache), slots_(slots) {}

  void enqueue(std::unique_ptr<Job> job);
  // False if it is not waiting.
  bool erase(int64_t arrival) { return queue_.erase(arrival) > 0; }
  int64_t size() const { return static_cast<int64_t>(queue_.size()); }

  // Starts all that may start now.
  void admit(Runs& running, SchedulerStats& stats);

 private:
  struct Waiter {
    std::unique_ptr<Job> job;
    // What it last needed of the available pages. A long prompt is not looked up again until there are as many.
    int32_t pages_needed = 0;
    // A run that is computing the job's first `awaited_tokens`.
    std::weak_ptr<Run> leader;
    int32_t awaited_tokens = 0;
    int32_t leaders_followed = 0;

    bool is_following() const;
  };

  bool has_slot_and_state() const;
  int32_t pages_with_headroom(const Job& job) const;
  int32_t headroom_pages(const Run& run) const;
  int32_t pages_for_overtakers(const Job& job, const Runs& running) const;
  // Its hit, if it is to start now with no more than `spare_pages`.
  std::optional<PrefixCache::Hit> look_up(Waiter& waiter, const Runs& running, int32_t spare_pages);
  static bool follow_leader(Waiter& waiter, const Runs& running, PrefixCache::Hit& hit);

  const SchedulerConfig& config_;
  PrefixCache& cache_;
  Pool& slots_;
  std::map<int64_t, Waiter> queue_;  // by arrival
};

}  // namespace moat
