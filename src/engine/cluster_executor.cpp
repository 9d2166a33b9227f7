#include "engine/cluster_executor.h"

#include <deque>
#include <map>

#include "base/backoff.h"
#include "base/log.h"
#include "engine/memory_plan.h"
#include "engine/messages.h"

namespace moat {
namespace {

int32_t reporting_rank(const Placement& placement) { return (placement.stage.count - 1) * placement.shard.count; }

// A rank's own steps. It never blocks on the device, which another rank's failure could hold for ever.
class LocalSteps {
 public:
  using Report = std::function<void(StepResult)>;

  LocalSteps(Cluster& cluster, Executor& executor, int32_t most_in_flight, Report report)
      : cluster_(&cluster), executor_(&executor), most_in_flight_(most_in_flight), report_(std::move(report)) {}

  void submit(const StepPlan& plan) {
    wait_for_at_most(most_in_flight_ - 1);
    cluster_->note_steps(++queued_, ended_);
    executor_->submit(plan);
    awaits_masks_ = plan.awaits_masks;
  }

  void start_transfer(Transfer transfer) {
    transfers_.push_back(std::move(transfer));
    collect();
  }

  void apply_masks(const StepMasks& masks) {
    awaits_masks_ = false;
    executor_->apply_masks(masks);
  }

  void finish() {
    if (awaits_masks_) apply_masks({});
    wait_for_at_most(0);
  }

  // Reports the steps that have ended, and says whether there were any.
  bool collect() {
    cluster_->check();
    const int64_t ended_before = ended_;
    while (std::optional<StepResult> result = executor_->poll(/*wait=*/false)) {
      cluster_->note_steps(queued_, ++ended_);
      report_(std::move(*result));
    }
    for (; !transfers_.empty() && transfers_.front().after_steps <= ended_; transfers_.pop_front()) {
      executor_->start_transfer(std::move(transfers_.front()));
    }
    return ended_ > ended_before;
  }

  void wait_for_at_most(int32_t in_flight) {
    Backoff backoff;
    for (collect(); queued_ - ended_ > in_flight; collect()) backoff.pause();
  }

 private:
  Cluster* cluster_;
  Executor* executor_;
  int32_t most_in_flight_;
  Report report_;
  std::deque<Transfer> transfers_;  // that wait for steps
  int64_t queued_ = 0;
  int64_t ended_ = 0;
  bool awaits_masks_ = false;
};

class Leader final : public Executor {
 public:
  Leader(Cluster& cluster, const Placement& placement, std::unique_ptr<Executor> local, int32_t most_in_flight)
      : cluster_(&cluster),
        reporter_(reporting_rank(placement)),
        local_(std::move(local)),
        steps_(cluster, *local_, most_in_flight, [this](StepResult result) {
          if (reporter_ == 0) results_.push_back(std::move(result));
        }) {}

  Leader(const Leader&) = delete;
  Leader& operator=(const Leader&) = delete;

  ~Leader() override {
    try {
      send_to_all({});
      steps_.finish();
    } catch (const std::exception& error) {
      log::debug("the other ranks cannot be stopped in order: {}", error.what());
    }
  }

  void submit(const StepPlan& plan) override {
    send_to_all(encode(plan));
    ++in_flight_;
    steps_.submit(plan);
  }

  std::optional<StepResult> poll(bool wait) override {
    for (Backoff backoff;; backoff.pause()) {
      steps_.collect();
      if (reporter_ != 0) receive_from(reporter_);
      if (!results_.empty()) break;
      if (!wait || in_flight_ == 0) return std::nullopt;
    }
    StepResult result = std::move(results_.front());
    results_.pop_front();
    --in_flight_;
    ++returned_;
    return result;
  }

  std::optional<ProposedTokens> poll_proposals(bool wait) override {
    for (Backoff backoff;; backoff.pause()) {
      steps_.collect();
      if (auto proposals = local_->poll_proposals(/*wait=*/false); proposals || !wait) return proposals;
    }
  }

  void apply_masks(const StepMasks& masks) override {
    send_to_all(encode(masks));
    steps_.apply_masks(masks);
  }

  void start_transfer(Transfer transfer) override {
    transfer.after_steps = returned_;
    send_to_all(encode(transfer));
    transfers_[transfer.id] = {transfer.parts(), cluster_->size()};
    steps_.start_transfer(std::move(transfer));
  }

  std::optional<TransferResult> poll_transfer() override {
    if (transfers_.empty()) return std::nullopt;
    steps_.collect();
    while (const auto own = local_->poll_transfer()) note(*own);
    for (int32_t rank = 1; rank < cluster_->size(); ++rank) receive_from(rank);
    const auto ended = std::ranges::find(transfers_, 0, [](const auto& entry) { return entry.second.ranks_left; });
    if (ended == transfers_.end()) return std::nullopt;
    const TransferResult result{ended->first, ended->second.parts};
    transfers_.erase(ended);
    return result;
  }

 private:
  // A part that one rank lacks is missing for all.
  struct SharedTransfer {
    int32_t parts = 0;
    int32_t ranks_left = 0;
  };

  void note(const TransferResult& result) {
    SharedTransfer& transfer = transfers_.at(result.id);
    transfer = {std::min(transfer.parts, result.parts), transfer.ranks_left - 1};
  }

  void receive_from(int32_t rank) {
    while (const std::optional<Message> message = cluster_->try_receive(rank)) {
      holds<TransferResult>(*message) ? note(decode<TransferResult>(*message))
                                      : results_.push_back(decode<StepResult>(*message));
    }
  }

  void send_to_all(const Message& message) {
    for (int32_t rank = 1; rank < cluster_->size(); ++rank) cluster_->send(rank, message);
  }

  Cluster* cluster_;
  int32_t reporter_;
  std::unique_ptr<Executor> local_;
  std::deque<StepResult> results_;
  LocalSteps steps_;
  int32_t in_flight_ = 0;
  int64_t returned_ = 0;
  std::map<int64_t, SharedTransfer> transfers_;
};

}  // namespace

Capacity agree_on_capacity(Cluster& cluster, const Capacity& own) {
  if (cluster.rank() != 0) {
    cluster.send(0, encode(own));
    return decode<Capacity>(cluster.receive(0));
  }
  Capacity least = own;
  for (int32_t rank = 1; rank < cluster.size(); ++rank) {
    least = least_of(least, decode<Capacity>(cluster.receive(rank)));
  }
  for (int32_t rank = 1; rank < cluster.size(); ++rank) cluster.send(rank, encode(least));
  return least;
}

void wait_for_all_ranks(Cluster& cluster) { agree_on_capacity(cluster, {}); }

std::unique_ptr<Executor> lead_cluster(Cluster& cluster, const Placement& placement, std::unique_ptr<Executor> local,
                                       int32_t most_in_flight) {
  return std::make_unique<Leader>(cluster, placement, std::move(local), most_in_flight);
}

void follow_cluster(Cluster& cluster, const Placement& placement, Executor& local, int32_t most_in_flight) {
  LocalSteps steps(cluster, local, most_in_flight, [&](const StepResult& result) {
    if (cluster.rank() == reporting_rank(placement)) cluster.send(0, encode(result));
  });
  for (Backoff backoff;;) {
    const bool has_ended_one = steps.collect();
    const std::optional<Message> message = cluster.try_receive(0);
    if (message && message->empty()) break;
    while (const auto result = local.poll_transfer()) cluster.send(0, encode(*result));
    if (message && holds<Transfer>(*message)) {
      steps.start_transfer(decode<Transfer>(*message));
    } else if (message && holds<StepMasks>(*message)) {
      steps.apply_masks(decode<StepMasks>(*message));
    } else if (message) {
      steps.submit(decode<StepPlan>(*message));
    }
    if (message || has_ended_one) {
      backoff = {};
    } else {
      backoff.pause();
    }
  }
  steps.finish();
}

}  // namespace moat
