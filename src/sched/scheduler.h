#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "sched/admission.h"
#include "sched/config.h"
#include "sched/prefill_budget.h"
#include "sched/speculation.h"
#include "sched/stats.h"
#include "sched/step_plan.h"

namespace moat {

// Requests and results go in; plans and updates come out. It knows no device and no clock, and is for one thread.
class Scheduler {
 public:
  explicit Scheduler(SchedulerConfig config, const StoredPrefixes& on_disk = {});

  // Throws an InputError, and changes nothing, if the request exceeds max_context or could never fit in the pool.
  void add(RequestId id, Request request);
  // The request gets no further update. Does nothing if it has ended.
  void cancel(RequestId id);
  // Empties every tier, and returns how many of the device's pages it freed. If transfers are in flight it returns
  // nothing, and must be called again until they have ended.
  std::optional<int32_t> flush_cache();

  // Absent if nothing can run before a plan or a transfer in flight comes back, or a request is added.
  std::optional<StepPlan> next_plan();
  // For the newest plan, if it awaits masks. They depend on the results of earlier plans with the same sequences.
  bool can_make_masks() const;
  StepMasks make_masks(const ProposedTokens& proposals);
  // Takes the result of the oldest plan in flight.
  std::vector<Update> complete(const StepResult& result);

  // The copies between tiers that any call has ordered since the last of these.
  std::vector<Transfer> take_transfers() { return tiers_.take_transfers(); }
  void complete(const TransferResult& result) { tiers_.complete(result); }
  bool has_transfers() const { return tiers_.is_busy(); }
  // So that no request waits for a slow disk without end.
  void pass_time(double seconds) { admission_.pass_time(seconds); }

  // Whether a request is unfinished or a plan is in flight.
  bool has_work() const;
  SchedulerStats stats() const;
  std::vector<RunProgress> running() const;

 private:
  // A plan in flight, and its hold on all that it names.
  struct Flight {
    struct Entry {
      std::shared_ptr<Run> run;
      Run::Step step;

      bool needs_mask() const { return step.planned.sequence.emits != 0 && !run->has_ended() && run->job().matcher; }
    };
    std::vector<Entry> entries;
    std::vector<Lease> replaced_pages;
    StepLoad load;
    std::vector<float> lookup_survival;  // [stepping sequence][proposal]
  };

  Runs gather_stepping();
  int32_t most_proposals(const Run& run) const;
  bool make_room(Run& run, int32_t pages);
  bool is_releasing_pages() const;
  void plan_drafted(const Runs& stepping, StepPlan& plan, Flight& flight);
  void plan_looked_up(const Runs& stepping, StepPlan& plan, Flight& flight);

  void learn_from(const Flight& flight, const StepResult& result);
  void tally(const Outcome& outcome, const Update& update);
  void save_prefix(const Run& run);
  std::unique_ptr<Job> end_run(int64_t arrival);

  // Members are destroyed from the last to the first, so the pools outlive their leases.
  SchedulerConfig config_;
  PrefixCache cache_;
  PrefixTiers tiers_;
  Pool slots_;
  CostModel costs_;
  Admission admission_;
  PrefillBudget prefill_;
  SpeculationPolicy speculation_;
  Runs running_;
  std::deque<Flight> flights_;
  std::unordered_map<RequestId, int64_t> arrivals_;  // of unfinished requests
  int64_t next_arrival_ = 0;
  SchedulerStats totals_;
};

}  // namespace moat
