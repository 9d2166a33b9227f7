#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "sched/support/rig.h"
#include "support/scrambled_grammar.h"

namespace moat::fake {
namespace {

// Random traffic on a random configuration. The rig and its executor hold the properties.
class Scenario {
 public:
  explicit Scenario(uint64_t seed) : random_(seed), config_(random_config()) {}

  // The device and RAM each hold about one context, so that prefixes keep moving.
  Scenario& with_crowded_tiers() {
    config_.max_context = 500;
    config_.pages = page_table_columns(config_.max_context) + between(0, 4);
    config_.max_prefill_rows = std::max(config_.max_prefill_rows, 63);
    config_.prefix_cache = true;
    const auto tier = [&](int pages) {
      return TierSize{pages, config_.states == 0 ? 0 : one_of({1, pages / 2, pages})};
    };
    config_.tiers = {.ram = tier(between(6, 16)), .disk = tier(one_of({20, 300})), .stripes = one_of({1, 1, 2, 3})};
    clients_ = 40;
    return *this;
  }

  SchedulerStats run() {
    Behaviour behaviour = {.survival = random_survival(), .nan_chance = one_in(3) ? 0.003 : 0};
    behaviour.seconds = [](const StepLoad& load) { return 2e-3 + 3e-5 * (load.proposals + load.prefill_rows); };
    behaviour.good_parts = [this](const Transfer& transfer) {
      return transfer.route != Route::kRamToDevice && one_in(12) ? below(transfer.parts() + 1) : transfer.parts();
    };
    const int events_between_transfers = one_of({1, 1, 5, 50});
    Rig rig(config_, behaviour, between(1, 4));
    const int events_between_arrivals = one_of({2, 20, 100});
    while (rig.clients.size() < clients_) {
      if (one_in(events_between_arrivals)) rig.add(random_request(rig));
      if (!rig.clients.empty() && one_in(8 * events_between_arrivals)) rig.cancel(below(rig.clients.size()));
      if (one_in(50)) rig.executor.behaviour.survival = random_survival();
      if (one_in(3) || !rig.submit()) rig.complete();
      if (one_in(events_between_transfers)) rig.finish_transfer();
      rig.scheduler.pass_time(0.05);
    }
    rig.drain();
    return rig.scheduler.stats();
  }

 private:
  int below(size_t count) { return static_cast<int>(random_() % count); }
  int between(int low, int high) { return low + below(high - low + 1); }
  bool one_in(int count) { return below(count) == 0; }
  int one_of(const std::vector<int>& values) { return values[below(values.size())]; }

  SchedulerConfig random_config() {
    SchedulerConfig config = {.slots = between(1, 8), .max_context = one_of({48, 112, 500, 1008, 1024})};
    config.pages = page_table_columns(config.max_context) + one_of({0, 0, 3, 8, 100});
    config.states = one_of({0, 1, 2, config.slots, config.slots + 2, 40, 40});
    config.max_prefill_rows = one_of({between(1, 8), 63, 64, 100, 200, 512, 2000});
    config.max_stall_seconds = one_of({1, 1000}) * 1e-3;
    config.headroom_tokens = one_of({0, 0, 64, 512});
    config.prefix_cache = !one_in(8);
    config.prompt_snapshot_tokens = kPageTokens * between(1, 8);
    config.decode_snapshot_tokens = kPageTokens * between(1, 3);
    config.pipeline_stages = one_of({1, 1, 1, 2, 3});
    const auto tier = [&](int pages) { return TierSize{pages, config.states == 0 ? 0 : one_of({1, 3, 30})}; };
    if (!one_in(3)) config.tiers = {.ram = tier(one_of({4, 20, 20, 200})), .stripes = one_of({1, 1, 2, 3})};
    if (config.tiers.ram.pages > 0 && !one_in(3)) config.tiers.disk = tier(one_of({10, 300}));
    if (one_in(3)) return config;
    const int block = one_of({1, 7, kMaxProposals});
    config.speculation = {.source = one_in(3) ? ProposalSource::kPromptLookup : ProposalSource::kDraftModel,
                          .block = block,
                          .max_proposals = one_in(2) ? block : between(1, block),
                          .trims = one_in(2),
                          .max_stepping_rows = one_of({4, 20, 128})};
    if (one_in(2)) config.speculation.graph_rows = {1, 2, 4, 8, 16};
    return config;
  }

  std::vector<float> random_survival() {
    const float chance = static_cast<float>(one_of({0, 50, 90, 100})) / 100;
    std::vector<float> survival = {chance};
    while (survival.size() < kMaxProposals) survival.push_back(survival.back() * chance);
    return survival;
  }

  // Often an earlier prompt or conversation, whole or cut, and often a length near a page boundary.
  std::vector<TokenId> random_prompt(const Rig& rig) {
    std::vector<TokenId> prompt;
    if (!rig.clients.empty() && !one_in(3)) {
      const Rig::Client& earlier = rig.clients[below(rig.clients.size())];
      if (one_in(3)) return earlier.request.prompt;
      prompt = joined(earlier.request.prompt, earlier.transcript.tokens);
      if (one_in(2)) prompt.resize(below(prompt.size()));
    }
    prompt = joined(prompt, random_tokens(random_(), between(1, one_of({3, 70, 400}))));
    int length = static_cast<int>(prompt.size());
    if (one_in(3)) length = length / kPageTokens * kPageTokens + between(-1, 1);
    prompt.resize(std::clamp(length, 1, config_.max_context));
    return prompt;
  }

  Request random_request(const Rig& rig) {
    Request request = {.prompt = random_prompt(rig)};
    const int room = config_.max_context - static_cast<int>(request.prompt.size());
    request.max_tokens = std::min(room, one_of({0, 1, between(2, 20), between(20, 200), room}));
    if (one_in(5)) request.stop_tokens = {kVocabulary, below(kVocabulary)};
    if (one_in(3)) request.sampler.frequency_penalty = 1;
    if (one_in(4)) request.biases.assign(between(1, 3), {.token = below(100)});
    if (one_in(2)) request.sampler.top_logprobs = 0;
    request.scores_prompt = request.sampler.top_logprobs != kNone && one_in(3);
    if (one_in(10)) request.cache_salt = "other";
    if (one_in(4)) request.grammar = std::make_shared<test::ScrambledGrammar>(kVocabulary);
    return request;
  }

  std::mt19937_64 random_;
  SchedulerConfig config_;
  size_t clients_ = 16;
};

TEST(SchedulerProperties, AnyTrafficGetsTheGroundTruthAndLeavesThePoolsWhole) {
  SchedulerStats seen;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SchedulerStats stats;
    ASSERT_NO_THROW(stats = Scenario(seed).run()) << "seed " << seed;
    seen.preemptions += stats.preemptions;
    seen.cancellations += stats.cancellations;
    seen.non_finite_failures += stats.non_finite_failures;
    seen.cached_prompt_tokens += stats.cached_prompt_tokens;
    seen.accepted_tokens += stats.accepted_tokens;
  }
  // The scenarios must reach the hard cases.
  EXPECT_GT(seen.preemptions, 100);
  EXPECT_GT(seen.cancellations, 30);
  EXPECT_GT(seen.non_finite_failures, 30);
  EXPECT_GT(seen.cached_prompt_tokens, 20'000);
  EXPECT_GT(seen.accepted_tokens, 50'000);
}

TEST(SchedulerProperties, SoDoesTrafficThroughCrowdedTiers) {
  std::array<TierStats, kTiers> seen = {};
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SchedulerStats stats;
    ASSERT_NO_THROW(stats = Scenario(seed).with_crowded_tiers().run()) << "seed " << seed;
    int64_t hit_tokens = 0;
    for (size_t tier = 0; tier < kTiers; ++tier) {
      hit_tokens += stats.tiers[tier].hit_tokens;
      seen[tier].hit_tokens += stats.tiers[tier].hit_tokens;
      seen[tier].failures += stats.tiers[tier].failures;
    }
    EXPECT_EQ(hit_tokens, stats.cached_prompt_tokens);
  }
  for (const TierStats& lower : std::span(seen).subspan(1)) {
    EXPECT_GT(lower.hit_tokens, 5'000);
    EXPECT_GT(lower.failures, 30);
  }
}

}  // namespace
}  // namespace moat::fake
