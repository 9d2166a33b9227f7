#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "sched/support/rig.h"

namespace moat::fake {
namespace {

const std::vector<float> kTypical = Behaviour{}.survival;
const std::vector<float> kPoor = {0.17F, 0.025F, 0.004F, 0.001F, 0, 0, 0};  // 1.2 tokens a round

// An H200 rank's times, in a form that StepCost cannot match: straight lines between these, with 3% of noise.
double device_seconds(const StepLoad& load, uint64_t step) {
  constexpr std::pair<double, double> kMillisecondsByRows[] = {{1, 9},    {8, 15},     {32, 30},
                                                               {128, 58}, {1024, 130}, {8192, 700}};
  const double rows = load.sequences + load.proposals + load.prefill_rows;
  const auto* above = std::find_if(kMillisecondsByRows + 1, std::end(kMillisecondsByRows) - 1,
                                   [&](const auto& point) { return point.first >= rows; });
  const double share = (rows - above[-1].first) / (above->first - above[-1].first);
  const auto cached = static_cast<double>(load.cached_tokens);
  double seconds = 1e-3 * std::lerp(above[-1].second, above->second, share) + 3.4e-10 * load.prefill_pairs;
  seconds += cached * (7e-9 + 1.2e-9 * load.proposals / std::max(load.sequences, 1));
  if (load.runs_draft) seconds += 1e-3 + 8e-6 * load.sequences + 0.7e-9 * cached;
  return seconds * (0.97 + 0.06 * random_uniform(1, step));
}

// Each bit of `errors` doubles a part of the estimate if set, and halves it if not.
StepCost wrong_cost(StepCost cost, unsigned errors) {
  const auto factor = [&](int bit) { return (errors >> bit & 1) != 0 ? 2 : 0.5; };
  cost.fixed_seconds *= factor(0);
  cost.all_experts_seconds *= factor(1);
  cost.row_seconds *= factor(2);
  cost.verify_pair_seconds *= factor(2);
  cost.sequence_seconds *= factor(3);
  cost.cached_token_seconds *= factor(3);
  cost.draft_fixed_seconds *= factor(4);
  cost.draft_sequence_seconds *= factor(4);
  return cost;
}

constexpr unsigned kErrors[] = {0b00000, 0b11111, 0b01001, 0b10110, 0b00011, 0b11100};

struct Simulation {
  int users = 1;
  int32_t context = 1000;
  std::vector<float> survival = kTypical;
  std::vector<float> claimed_survival;
  SpeculationConfig speculation = draft_of_seven(true);
  unsigned cost_errors = 0;

  std::unique_ptr<Rig> start(int steps) const {
    const int32_t max_tokens = 8 * steps;
    SchedulerConfig config = k3_config(context + max_tokens);
    config.pages = page_table_columns(context) + users * page_table_columns(max_tokens + kPageTokens);
    config.cost = wrong_cost(config.cost, cost_errors);
    config.speculation = speculation;
    config.speculation.graph_rows = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024};
    const auto seconds = [step = 0](const StepLoad& load) mutable { return device_seconds(load, step++); };
    auto rig = std::make_unique<Rig>(config, Behaviour{survival, claimed_survival, 0, false, seconds});
    // One prompt serves all the users, so that a long one is computed once.
    const Request request = request_of(random_tokens(0, context), max_tokens);
    for (int user = 0; user < users; ++user) rig->add(request);
    while (rig->clients.back().transcript.tokens.empty()) rig->step();
    return rig;
  }

  // From a cold start: learning is included.
  double tokens_per_second() const {
    constexpr int kSteps = 200;
    const auto rig = start(kSteps + 20);
    for (int step = 0; step < kSteps; ++step) rig->step();
    return rig->executor.expected_tokens / rig->executor.decode_seconds;
  }

  double tokens_per_second_with_fixed(int proposals) const {
    Simulation fixed = *this;
    fixed.speculation = proposals > 0 ? draft_of_seven(false) : SpeculationConfig{};
    fixed.speculation.max_proposals = proposals;
    return fixed.tokens_per_second();
  }

  double best_fixed_tokens_per_second() const {
    double best = 0;
    for (int proposals = 0; proposals <= 7; ++proposals) best = std::max(best, tokens_per_second_with_fixed(proposals));
    return best;
  }

  double worst_tokens_per_second() const {
    double worst = INFINITY;
    for (const unsigned errors : kErrors) {
      Simulation wrong = *this;
      wrong.cost_errors = errors;
      worst = std::min(worst, wrong.tokens_per_second());
    }
    return worst;
  }
};

int drafting_steps(Rig& rig, int steps) {
  rig.plans.clear();
  for (int step = 0; step < steps; ++step) rig.step();
  return static_cast<int>(std::ranges::count(rig.plans, true, &StepPlan::runs_draft));
}

void expect_share(const std::string& name, double share, double least) {
  testing::Test::RecordProperty(name, std::to_string(share));
  EXPECT_GT(share, least) << name;
}

TEST(Speculation, PoorDraftCostsUnderFivePercentAtAnyLoad) {
  constexpr std::pair<int, int32_t> kLoads[] = {{1, 1000},   {4, 1000},    {24, 1000},   {64, 1000},
                                                {256, 1000}, {1, 131'000}, {24, 131'000}};
  for (const auto& [users, context] : kLoads) {
    const Simulation simulation = {.users = users, .context = context, .survival = kPoor};
    expect_share(std::to_string(users) + "_users_at_" + std::to_string(context),
                 simulation.worst_tokens_per_second() / simulation.tokens_per_second_with_fixed(0), 0.95);
  }
}

TEST(Speculation, TypicalDraftIsNearTheBestFixedWidth) {
  for (const int users : {1, 24, 256}) {
    const Simulation simulation = {.users = users};
    expect_share(std::to_string(users) + "_users",
                 simulation.worst_tokens_per_second() / simulation.best_fixed_tokens_per_second(), 0.96);
  }
}

TEST(Speculation, BoastfulDraftIsFoundOut) {
  for (const int users : {1, 24}) {
    const Simulation simulation = {.users = users, .survival = kPoor, .claimed_survival = kTypical};
    expect_share(std::to_string(users) + "_users",
                 simulation.worst_tokens_per_second() / simulation.tokens_per_second_with_fixed(0), 0.95);
  }
}

TEST(Speculation, ModestDraftIsStillUsed) {
  const Simulation simulation = {.users = 8, .claimed_survival = {0.2F, 0.15F, 0.11F, 0.08F, 0.06F, 0.03F, 0.02F}};
  expect_share("8_users", simulation.worst_tokens_per_second() / simulation.best_fixed_tokens_per_second(), 0.93);
}

TEST(Speculation, ProbesRarelyAndResumesWhenTheDraftImproves) {
  const auto rig = Simulation{.survival = std::vector<float>(7)}.start(1000);
  drafting_steps(*rig, 50);
  const int probes = drafting_steps(*rig, 500);
  EXPECT_GT(probes, 4);
  EXPECT_LT(probes, 25);
  rig->executor.behaviour.survival = kTypical;
  drafting_steps(*rig, 200);
  EXPECT_GT(drafting_steps(*rig, 100), 95);
}

TEST(Speculation, BudgetsLandOnGraphs) {
  const auto rig = Simulation{.users = 5, .survival = {0.8F, 0.6F, 0.3F, 0.01F, 0, 0, 0}}.start(100);
  ASSERT_GT(drafting_steps(*rig, 50), 40);
  for (const StepPlan& plan : rig->plans) {
    EXPECT_TRUE(std::set({5, 6, 8, 12, 16, 24, 32, 40}).contains(plan.stepping_rows)) << plan.stepping_rows;
  }
}

TEST(Speculation, WithoutTrimmingAUselessBlockIsVerifiedWhole) {
  const auto rig = Simulation{.users = 3, .survival = kPoor, .speculation = draft_of_seven(false)}.start(100);
  ASSERT_EQ(drafting_steps(*rig, 50), 50);
  for (const StepPlan& plan : rig->plans) EXPECT_EQ(plan.stepping_rows, 3 * 8);
}

TEST(Speculation, VerifyRowsRideWithPrefill) {
  SchedulerConfig config = k3_config(8192);
  config.speculation = draft_of_seven(true);
  Rig rig(config);
  rig.add(request_of(random_tokens(1, 100), 200));
  drafting_steps(rig, 5);
  rig.add(request_of(random_tokens(2, 1000), 1));
  ASSERT_TRUE(rig.submit());
  EXPECT_EQ(rig.plans.back().sequences.size(), 2U);
  EXPECT_EQ(rig.plans.back().stepping_rows, 8);
  rig.drain();
}

TEST(Speculation, CountsRoundsAndAcceptanceByPosition) {
  SchedulerConfig config = small_config();
  config.speculation = draft_of_seven(false);
  Rig rig(config, {.survival = {1, 1, 0, 0, 0, 0, 0}}, 1);
  rig.serve(request_of({1}, 13));
  const SchedulerStats stats = rig.scheduler.stats();
  EXPECT_EQ(stats.generated_tokens, 13);
  EXPECT_EQ(stats.verify_rounds, 4);
  EXPECT_EQ(stats.proposed_tokens, 7 + 7 + 5 + 2);
  EXPECT_EQ(stats.accepted_tokens, 8);
  EXPECT_EQ(stats.accepted_by_position, (std::array<int64_t, kMaxProposals>{4, 4}));
}

TEST(Speculation, LookupProposesFromTheHostAndKeepsTheBatchWhole) {
  SchedulerConfig config = small_config();
  config.speculation = {.source = ProposalSource::kPromptLookup, .max_proposals = 4, .max_stepping_rows = 64};
  Rig rig(config);
  for (int user = 0; user < 4; ++user) {
    rig.add(request_of(random_tokens(user, 300), 200));
    rig.step();
  }
  for (int step = 0; step < 50; ++step) rig.step();
  EXPECT_EQ(rig.plans.back().sequences.size(), 4U);
  rig.drain();
  EXPECT_GT(rig.scheduler.stats().accepted_tokens, 30);
  EXPECT_EQ(std::ranges::count(rig.plans, true, &StepPlan::runs_draft), 0);
}

TEST(CostModel, LearnsADeviceTenTimesSlowerAndShrugsOffOneStall) {
  const StepCost cost = k3_config(1024).cost;
  const CostModel nominal(cost);
  CostModel model(cost);
  const StepLoad load = {.sequences = 8, .cached_tokens = 8000};
  const double seconds = 10 * nominal.estimate(load).seconds;
  for (int step = 0; step < 50; ++step) model.observe(load, seconds);
  for (const double stall : {1000 * seconds, 0.0, double{NAN}}) model.observe(load, stall);
  EXPECT_NEAR(model.estimate(load).seconds / seconds, 1, 0.05);
}

TEST(PromptLookup, ContinuesTheLongestMatch) {
  const std::vector<TokenId> text = {1, 2, 3, 40, 41, 42, 9, 2, 3, 50, 1, 2, 3};
  std::vector<TokenId> proposals(3);
  std::vector<float> survival(3);
  PromptLookup().propose(text, proposals, survival);
  EXPECT_EQ(proposals, (std::vector{40, 41, 42}));
  EXPECT_TRUE(std::ranges::is_sorted(survival, std::greater()) && survival.back() > 0);
}

TEST(PromptLookup, FollowsAGrowingTextAndRepeatsALoop) {
  PromptLookup lookup;
  std::vector<TokenId> text;
  std::vector<TokenId> proposals(5);
  std::vector<float> survival(5);
  for (TokenId token = 0; token < 100; ++token) {
    text.push_back(token);
    lookup.propose(text, proposals, survival);
    ASSERT_EQ(survival[0], 0);
  }
  lookup.propose(joined(text, {98, 99}), proposals, survival);
  EXPECT_EQ(proposals, (std::vector{98, 99, 98, 99, 98}));
}

}  // namespace
}  // namespace moat::fake
