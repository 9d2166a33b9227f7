#include <fmt/core.h>
#include <gtest/gtest.h>

#include "engine/harness.h"
#include "engine/thread_cluster.h"
#include "support/files.h"

namespace moat {
namespace {

using test::generate;

constexpr int32_t kCachedTokens = 3 * kPageTokens;

struct Degrees {
  int32_t tp;
  int32_t pp;
  int32_t dcp;
};

class PrefixTiersOnRanks : public testing::TestWithParam<Degrees> {
 protected:
  PrefixTiersOnRanks() {
    options.tp_size = GetParam().tp;
    options.pp_size = GetParam().pp;
    options.dcp_size = GetParam().dcp;
    options.max_context = 360;
    options.max_cache_tokens = 6 * kPageTokens;
    options.max_running = 2;
    options.speculation = {SpeculativeAlgorithm::kDspark, test::kNanoDraftPath, {}, /*trims=*/false};
    options.prefix_tiers = {.ram_bytes = 32 * kMiB, .folder = folder.path()};
  }

  struct Reply {
    Update update;
    int64_t accepted_tokens;  // which show that the draft's cache came back too
    int64_t tier_hit_tokens;
  };

  static Reply ask(Generator& engine, Tier tier) {
    const SchedulerStats before = engine.stats().scheduler;
    const Update update = generate(engine, test::text_request(kCachedTokens + 3, 16));
    const SchedulerStats after = engine.stats().scheduler;
    const auto index = static_cast<size_t>(tier);
    return {update, after.accepted_tokens - before.accepted_tokens,
            after.tiers[index].hit_tokens - before.tiers[index].hit_tokens};
  }

  static void expect_same(const Reply& restored, const Reply& from_device) {
    EXPECT_EQ(restored.tier_hit_tokens, kCachedTokens);
    EXPECT_EQ(restored.update.tokens, from_device.update.tokens);
    EXPECT_EQ(test::mean_gap(restored.update.scores, from_device.update.scores), 0);
    EXPECT_EQ(restored.accepted_tokens, from_device.accepted_tokens);
  }

  test::TemporaryFolder folder;
  EngineOptions options = test::nano_options();
};

TEST_P(PrefixTiersOnRanks, GiveBackTheVeryBitsAndMissTogether) {
  Reply from_device;
  {
    const test::ThreadedEngine engine(options);
    ask(*engine, Tier::kDevice);
    from_device = ask(*engine, Tier::kDevice);
    ASSERT_EQ(from_device.tier_hit_tokens, kCachedTokens);
    ASSERT_GT(from_device.accepted_tokens, 0);
    generate(*engine, test::text_request(350, 1, 7));
    expect_same(ask(*engine, Tier::kRam), from_device);
  }
  expect_same(ask(*test::ThreadedEngine(options), Tier::kDisk), from_device);

  const int32_t last_rank = options.tp_size * options.pp_size - 1;
  const std::filesystem::path file = folder.path() / fmt::format("rank-{}", last_rank) / "pages.data";
  std::string bytes = test::read_file(file);
  bytes.front() ^= 1;
  test::write_file(file, bytes);
  const test::ThreadedEngine engine(options);
  const Reply missed = ask(*engine, Tier::kDisk);
  EXPECT_EQ(missed.update.cached_tokens, 0);
  EXPECT_LT(test::gap_to_prefill(*engine, test::text_request(kCachedTokens + 3, 16), missed.update),
            test::kRoundingNats);
  EXPECT_EQ(engine->stats().scheduler.tiers[static_cast<size_t>(Tier::kDisk)].failures, 1);
}

INSTANTIATE_TEST_SUITE_P(Split, PrefixTiersOnRanks, testing::Values(Degrees{2, 1, 1}, Degrees{2, 2, 2}));

}  // namespace
}  // namespace moat
