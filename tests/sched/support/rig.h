#pragma once

#include "sched/scheduler.h"
#include "sched/support/fake_executor.h"

namespace moat::fake {

// Roomy, with no speculation.
SchedulerConfig small_config();
// A TP8 rank of K3 on an H200, with room for one context of this length and 256 short ones.
SchedulerConfig k3_config(int32_t max_context);
SpeculationConfig draft_of_seven(bool trims);

Request request_of(std::vector<TokenId> prompt, int32_t max_tokens);
std::vector<TokenId> joined(std::vector<TokenId> start, const std::vector<TokenId>& rest);

// A scheduler and a fake executor in the engine's loop. It throws if either finds a fault.
class Rig {
 public:
  struct Client {
    Request request;
    Transcript transcript;
    int32_t cached_tokens = kNone;
    bool is_cancelled = false;
  };

  explicit Rig(const SchedulerConfig& config, Behaviour behaviour = {}, int max_in_flight = 2)
      : scheduler(config), executor(config, std::move(behaviour)), max_in_flight_(max_in_flight) {}

  // Returns the client's index, which is also its seed.
  int add(Request request);
  void cancel(int client);
  // False if there is no plan, or no room for one.
  bool submit();
  void complete();
  void finish_transfer();
  // Submits all it can, then completes one plan and one transfer.
  void step();
  // Runs until idle. Then every client must have the ground truth, and the pools must be whole.
  void drain();
  const Client& serve(Request request);

  // Of the plans so far.
  int64_t prefill_rows() const;

  Scheduler scheduler;
  FakeExecutor executor;
  std::deque<Client> clients;
  std::vector<StepPlan> plans;
  // While set, no transfer ends, or none on that route.
  bool holds_transfers = false;
  std::optional<Route> holds_route;

 private:
  void start_transfers();
  bool settle_masks();
  void check_client(const Client& client) const;

  int max_in_flight_;
  size_t checked_clients_ = 0;
};

}  // namespace moat::fake
