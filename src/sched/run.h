#pragma once

#include <algorithm>
#include <deque>
#include <memory>

#include "cache/prefix_cache.h"
#include "sched/config.h"
#include "sched/job.h"
#include "sched/step_plan.h"

namespace moat {

// One admission of a job. It owns a slot, a state and pages, and is shared by the scheduler and the plans in flight
// that name it. However it ends, they are released in one way: when the last of those lets go.
class Run {
 public:
  // Its part in a plan.
  struct Step {
    PlannedSequence planned;
    Lease initial_state;
    Lease snapshot_state;
  };

  // Its part of a result.
  struct Result {
    const Outcome& outcome;
    std::span<const TokenScore> scores;
    std::span<const TokenScore> prompt_scores;
  };

  // The cache must have pages for the job's tokens past the hit, and a state.
  Run(std::unique_ptr<Job> job, Lease slot, PrefixCache::Hit hit, PrefixCache& cache, const SchedulerConfig& config);

  // Results that come after this are ignored.
  std::unique_ptr<Job> end() { return std::move(job_); }
  bool has_ended() const { return job_ == nullptr; }
  Job& job() const { return *job_; }

  int32_t page_count() const { return prefix_.page_count() + static_cast<int32_t>(own_pages_.size()); }
  // Tokens that the model is known to have taken in, and the most that it will have after the plans in flight.
  int32_t length() const { return length_; }
  int32_t planned_length() const { return planned_length_; }
  int32_t prefill_rows_left() const { return std::max(prefill_end_ - planned_length_, 0); }
  bool has_prefill_to_publish() const { return length_ < prefill_end_; }
  // The most tokens that a step planned now could add to the output.
  int32_t tokens_wanted() const { return job_->max_length() - job_->length() - draws_in_flight_; }
  bool awaits_draw() const { return draws_in_flight_ > 0; }
  // Whether the host knows every token before those of its newest step.
  bool is_known_up_to_last_draw() const { return draws_in_flight_ <= 1; }

  // False if the pool ran out first.
  bool grow_to(int32_t pages);
  // Asks for the prefix of this many tokens, a whole number of pages, to be cached. Returns the longest one within it
  // that is on its way to the cache, or 0.
  int32_t order_prefix(int32_t tokens);

  // The rows of its next chunk, which may stop short of `limit` for the sake of a snapshot or of scores.
  int32_t chunk_rows(int32_t limit) const;
  // These add everything to the plan but the sequence itself.
  Step plan_chunk(int32_t rows, StepPlan& plan);
  Step plan_step(int32_t rows, StepPlan& plan);

  // Pages that it gives up for cached twins go to `replaced_pages`, since later plans in flight still read them.
  Update complete(const Step& step, const Result& result, std::vector<Lease>& replaced_pages);

 private:
  Step begin_step(SequenceKind kind, int32_t rows, StepPlan& plan);
  void set_up_slot(StepPlan& plan) const;
  void order_rolling_snapshot(Step& step);
  void emit(const Step& step, const Result& result, Update& update);
  void publish_pages(std::vector<Lease>& replaced_pages);
  void publish_snapshot(const Step& step, int32_t context);

  std::unique_ptr<Job> job_;
  PrefixCache& cache_;
  const SchedulerConfig& config_;
  Lease slot_;
  Lease state_;
  Lease hit_snapshot_;  // until its first chunk is planned
  PrefixCache::Prefix prefix_;
  std::deque<Lease> own_pages_;  // those after the prefix
  std::vector<PageAssignment> unsent_pages_;

  int32_t prefill_end_;
  int32_t length_;
  int32_t planned_length_;
  int32_t draws_in_flight_ = 0;
  bool has_started_ = false;

  std::vector<int32_t> prefill_snapshots_;  // ascending
  // While decoding, one snapshot is on order at a time, and replaces the one before.
  Lease rolling_state_;
  int32_t rolling_at_;
  int32_t published_rolling_at_ = 0;
};

}  // namespace moat
