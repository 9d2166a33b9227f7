#include <gtest/gtest.h>

#include "sched/support/rig.h"

namespace moat::fake {
namespace {

constexpr int32_t kPromptTokens = 10 * kPageTokens + 5;
constexpr int32_t kCachedTokens = 10 * kPageTokens;

// The device holds one prompt, RAM two, and the disk many.
SchedulerConfig tiered_config(int32_t states = 4) {
  SchedulerConfig config = small_config();
  config.pages = 14;
  config.states = states;
  config.headroom_tokens = 0;
  config.tiers = {.ram = {20, states}, .disk = {200, 10 * states}, .page_bytes = 1000, .state_bytes = 1};
  return config;
}

Request prompt(uint64_t seed) { return request_of(random_tokens(seed, kPromptTokens), 2); }

const TierStats& of(const SchedulerStats& stats, Tier tier) { return stats.tiers[static_cast<size_t>(tier)]; }

void serve_others(Rig& rig, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) rig.serve(prompt(100 + rig.clients.size()));
}

class AnyModel : public testing::TestWithParam<int32_t> {};
INSTANTIATE_TEST_SUITE_P(Tiers, AnyModel, testing::Values(0, 4));

TEST_P(AnyModel, AnEvictedPrefixComesBackFromTheNearestTierAndIsCountedThere) {
  for (const auto& [others, tier] : {std::pair{0, Tier::kDevice}, {1, Tier::kRam}, {4, Tier::kDisk}}) {
    SchedulerConfig config = tiered_config(GetParam());
    config.pages = 11;
    Rig rig(config);
    rig.serve(prompt(1));
    serve_others(rig, others);
    EXPECT_EQ(rig.serve(prompt(1)).cached_tokens, kCachedTokens);
    const SchedulerStats stats = rig.scheduler.stats();
    EXPECT_EQ(of(stats, tier).hit_tokens, kCachedTokens);
    EXPECT_EQ(rig.prefill_rows(), (others + 2) * kPromptTokens - kCachedTokens);
    const int64_t prefix_bytes = 10'000 + (GetParam() > 0 ? 1 : 0);
    EXPECT_EQ(of(stats, Tier::kDisk).written_bytes, (others + 1) * prefix_bytes);
    EXPECT_EQ(of(stats, Tier::kDisk).read_bytes, tier == Tier::kDisk ? prefix_bytes : 0);
    EXPECT_EQ(of(stats, Tier::kRam).read_bytes, tier == Tier::kDevice ? 0 : prefix_bytes);
  }
}

TEST_P(AnyModel, AFailedReadIsAMissAndTheEntryIsWrittenAgain) {
  Rig rig(tiered_config(GetParam()));
  rig.serve(prompt(1));
  serve_others(rig, 4);
  rig.executor.behaviour.good_parts = [](const Transfer& t) { return t.route == Route::kDiskToRam ? 3 : t.parts(); };
  EXPECT_EQ(rig.serve(prompt(1)).cached_tokens, GetParam() > 0 ? 0 : 3 * kPageTokens);
  EXPECT_EQ(of(rig.scheduler.stats(), Tier::kDisk).failures, 1);

  rig.executor.behaviour = {};
  const int64_t written_bytes = of(rig.scheduler.stats(), Tier::kDisk).written_bytes;
  EXPECT_EQ(written_bytes / 1000, 5 * 10 + 7);
  serve_others(rig, 4);
  EXPECT_EQ(rig.serve(prompt(1)).cached_tokens, kCachedTokens);
}

TEST_P(AnyModel, APreemptedRequestResumesFromRam) {
  const auto recomputed_rows = [&](int32_t ram_pages) {
    SchedulerConfig config = tiered_config(4 * GetParam());
    config.pages = 24;
    config.decode_snapshot_tokens = kPageTokens;
    config.tiers = {.ram = {ram_pages, config.states}};
    Rig rig(config);
    for (const uint64_t seed : {1, 2}) rig.add(request_of(random_tokens(seed, kPromptTokens), 800));
    rig.drain();
    EXPECT_EQ(rig.scheduler.stats().preemptions, 1);
    return rig.prefill_rows() - 2 * kPromptTokens;
  };
  EXPECT_GT(recomputed_rows(0), 10 * kPageTokens);
  EXPECT_LE(recomputed_rows(100), kPageTokens + 2);
}

TEST(Tiers, ARestoreHoldsUpNobodyAndIsMadeOnceForAllWhoWantIt) {
  SchedulerConfig config = tiered_config(8);
  config.pages = 40;
  config.tiers = {.ram = {200, 40}};
  Rig rig(config);
  rig.serve(prompt(1));
  serve_others(rig, 5);

  rig.holds_transfers = true;
  const int first = rig.add(prompt(1));
  const int twin = rig.add(prompt(1));
  const int later = rig.add(request_of(random_tokens(2, 10), 20));
  while (!rig.clients[later].transcript.finish) rig.step();
  EXPECT_EQ(rig.clients[first].cached_tokens, kNone);
  EXPECT_EQ(rig.executor.transfers_in_flight(), 1);

  rig.holds_transfers = false;
  rig.drain();
  EXPECT_EQ(rig.clients[first].cached_tokens, kCachedTokens);
  EXPECT_EQ(rig.clients[twin].cached_tokens, kCachedTokens);
}

TEST(Tiers, ASlowDiskCostsNoRoomInRam) {
  SchedulerConfig config = tiered_config();
  config.tiers.ram = {100, 20};
  Rig rig(config);
  rig.holds_route = Route::kRamToDisk;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const int client = rig.add(prompt(seed));
    while (!rig.clients[client].transcript.finish) rig.step();
  }
  const int again = rig.add(prompt(28));
  while (!rig.clients[again].transcript.finish) rig.step();
  EXPECT_EQ(rig.clients[again].cached_tokens, kCachedTokens);
  rig.holds_route.reset();
  rig.drain();
}

TEST(Tiers, AReadThatHangsHoldsNoSlotAndIsGivenUp) {
  SchedulerConfig config = tiered_config();
  config.slots = 1;
  Rig rig(config);
  rig.serve(prompt(1));
  serve_others(rig, 4);
  rig.holds_route = Route::kDiskToRam;
  const int stuck = rig.add(prompt(1));
  const int later = rig.add(prompt(2));
  for (int turn = 0; turn < 20; ++turn) rig.step();
  EXPECT_TRUE(rig.clients[later].transcript.finish);
  EXPECT_EQ(rig.clients[stuck].cached_tokens, kNone);

  rig.scheduler.pass_time(6);
  for (int turn = 0; turn < 20; ++turn) rig.step();
  EXPECT_TRUE(rig.clients[stuck].transcript.finish);
  EXPECT_EQ(of(rig.scheduler.stats(), Tier::kDisk).failures, 1);
  rig.holds_route.reset();
  rig.drain();
}

TEST(Tiers, SaltsStayApart) {
  Rig rig(tiered_config());
  Request salted = prompt(1);
  salted.cache_salt = "other";
  rig.serve(salted);
  serve_others(rig, 4);
  EXPECT_EQ(rig.serve(prompt(1)).cached_tokens, 0);
  EXPECT_EQ(rig.serve(salted).cached_tokens, kCachedTokens);
}

TEST(Tiers, AForkThatOnlyALowerTierRemembersGetsASnapshot) {
  Rig rig(tiered_config());
  const std::vector<TokenId> shared = random_tokens(1, 5 * kPageTokens);
  for (const auto& [ending, cached] : {std::pair{2, 0}, {3, 0}, {4, 5 * kPageTokens}}) {
    EXPECT_EQ(rig.serve(request_of(joined(shared, random_tokens(ending, 200)), 1)).cached_tokens, cached);
    serve_others(rig, 4);
  }
}

TEST(Tiers, AFlushWaitsForTransfersAndEmptiesEveryTier) {
  Rig rig(tiered_config());
  rig.holds_transfers = true;
  const int client = rig.add(prompt(1));
  while (!rig.clients[client].transcript.finish) rig.step();
  EXPECT_EQ(rig.scheduler.flush_cache(), std::nullopt);
  rig.holds_transfers = false;
  rig.drain();
  EXPECT_EQ(rig.scheduler.flush_cache(), std::nullopt);  // until the disk is erased
  rig.drain();
  EXPECT_EQ(rig.scheduler.flush_cache(), 10);
  for (const TierStats& tier : rig.scheduler.stats().tiers) EXPECT_EQ(tier.used_bytes, 0);
  EXPECT_EQ(rig.serve(prompt(1)).cached_tokens, 0);
}

}  // namespace
}  // namespace moat::fake
