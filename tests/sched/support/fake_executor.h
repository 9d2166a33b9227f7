#pragma once

#include <deque>
#include <functional>
#include <set>

#include "sched/cost_model.h"
#include "sched/support/fake_memory.h"
#include "sched/support/fake_model.h"
#include "sched/support/fake_tiers.h"

namespace moat::fake {

struct Behaviour {
  // The chance that each of the draft's proposals survives, and the one that it claims if that is another.
  std::vector<float> survival = {0.85F, 0.66F, 0.49F, 0.36F, 0.26F, 0.13F, 0.09F};
  std::vector<float> claimed_survival;
  double nan_chance = 0;  // for each sequence in each step
  bool checks_every_read = true;
  std::function<double(const StepLoad&)> seconds = [](const StepLoad&) { return 0; };
  std::function<int32_t(const Transfer&)> good_parts = &Transfer::parts;
};

// Runs the fake model as a device runs the real one, and throws if a plan breaks the contract.
class FakeExecutor final : public Executor {
 public:
  FakeExecutor(SchedulerConfig config, Behaviour behaviour);

  void submit(const StepPlan& plan) override;
  std::optional<StepResult> poll(bool wait) override;
  std::optional<ProposedTokens> poll_proposals(bool /*wait*/) override { return proposals_; }
  void apply_masks(const StepMasks& masks) override;
  void start_transfer(Transfer transfer) override { tiers_.start(std::move(transfer), plans_ - in_flight()); }
  std::optional<TransferResult> poll_transfer() override { return finish_transfer(std::nullopt); }

  // Ends one at random, unless it is on this route.
  std::optional<TransferResult> finish_transfer(std::optional<Route> held);
  size_t transfers_in_flight() const { return tiers_.in_flight().size(); }
  int in_flight() const { return static_cast<int>(results_.size()) + (awaits_masks() ? 1 : 0); }
  bool awaits_masks() const { return awaiting_masks_.has_value(); }
  bool has_spoilt(uint64_t seed) const { return spoilt_seeds_.contains(seed); }

  Behaviour behaviour;
  // Over the steps with no prefill. Expected tokens are free of the noise of acceptance.
  double decode_seconds = 0;
  double expected_tokens = 0;

 private:
  struct Slot {
    int64_t occupant = kNone;
    uint64_t seed = 0;
    Drawer drawer;
    int32_t length = 0;
    TokenId last_token = 0;
    std::vector<TokenId> replay_log;
  };

  void check_shape(const StepPlan& plan) const;
  void set_up(const SlotSetup& setup, const StepPlan& plan);
  void run(const StepPlan& plan);
  std::vector<TokenId> propose(const StepPlan& plan, const PlannedSequence& planned, int32_t count);
  TokenMask take_mask();
  std::vector<int32_t> share_rows(const StepPlan& plan) const;
  std::vector<TokenId> draft(int32_t slot, Content context, int32_t count);
  Content begin_sequence(int32_t slot, int32_t context);
  void commit(const Sequence& sequence, const Content& state);
  void run_step(const StepPlan& plan, const PlannedSequence& planned, int32_t rows, StepResult& result);
  void run_chunk(const StepPlan& plan, const PlannedSequence& planned, StepResult& result);
  float luck() { return random_uniform(0, draws_of_luck_++); }

  SchedulerConfig config_;
  Memory memory_;
  Tiers tiers_;
  std::vector<Slot> slots_;
  std::deque<StepResult> results_;
  // Of a plan that awaits masks, until it has run.
  std::optional<StepPlan> awaiting_masks_;
  ProposedTokens proposals_;
  StepMasks masks_;
  size_t next_draw_ = 0;
  std::set<uint64_t> spoilt_seeds_;
  int64_t plans_ = 0;
  int64_t occupants_ = 0;
  uint64_t draws_of_luck_ = 0;
};

}  // namespace moat::fake
