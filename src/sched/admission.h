#pragma once

#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "sched/prefix_tiers.h"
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
  Admission(const SchedulerConfig& config, PrefixCache& cache, PrefixTiers& tiers, Pool& slots)
      : config_(config), cache_(cache), tiers_(tiers), slots_(slots) {}

  void enqueue(std::unique_ptr<Job> job);
  // False if it is not waiting.
  bool erase(int64_t arrival) { return queue_.erase(arrival) > 0; }
  int64_t size() const { return static_cast<int64_t>(queue_.size()); }

  void pass_time(double seconds) { now_ += seconds; }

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
    // While its prefix comes from RAM, it keeps its claim on a slot and on this many more pages. The disk may be slow,
    // so a wait for that claims nothing, and has an end.
    std::weak_ptr<const void> restore;
    int32_t claimed_pages = 0;
    std::optional<double> disk_deadline;
    Tier lowest_tier = Tier::kDisk;
    int32_t restores = 0;
    // How much of its prefix needed no tier below the device, and none below RAM.
    int32_t device_tokens = std::numeric_limits<int32_t>::max();
    int32_t ram_tokens = std::numeric_limits<int32_t>::max();

    bool is_following() const;
    bool is_restoring() const { return !restore.expired(); }
  };

  bool has_slot_and_state(int32_t claimed_slots) const;
  int32_t pages_with_headroom(const Job& job) const;
  int32_t headroom_pages(const Run& run) const;
  int32_t pages_for_overtakers(const Job& job, const Runs& running) const;
  // Its hit, if it is to start now with no more than `spare_pages`.
  std::optional<PrefixCache::Hit> look_up(Waiter& waiter, const Runs& running, int32_t spare_pages);
  bool start_restore(Waiter& waiter, PrefixCache::Hit& hit);
  static void count_hit(const Waiter& waiter, int32_t tokens, SchedulerStats& stats);
  static bool follow_leader(Waiter& waiter, const Runs& running, PrefixCache::Hit& hit);

  const SchedulerConfig& config_;
  PrefixCache& cache_;
  PrefixTiers& tiers_;
  Pool& slots_;
  std::map<int64_t, Waiter> queue_;  // by arrival
  double now_ = 0;
};

}  // namespace moat
