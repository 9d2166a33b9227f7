#include <gtest/gtest.h>

#include "sched/support/rig.h"

namespace moat::fake {
namespace {

int32_t cached_tokens(Rig& rig, std::vector<TokenId> prompt) {
  return rig.serve(request_of(std::move(prompt), 2)).cached_tokens;
}

TEST(PrefixReuse, SamePromptAndFollowUpHitAtAnyChunkSize) {
  for (const int32_t chunk : {1, 7, 64, 100, 200, 513, 2048}) {
    for (const int32_t length : {65, 300, 639, 640, 641}) {
      SchedulerConfig config = small_config();
      config.max_prefill_rows = chunk;
      Rig rig(config);
      const auto prompt = random_tokens(1, length);
      const int32_t boundary = (length - 1) / kPageTokens * kPageTokens;
      EXPECT_EQ(cached_tokens(rig, prompt), 0);
      EXPECT_EQ(cached_tokens(rig, prompt), boundary) << chunk << " " << length;
      EXPECT_EQ(cached_tokens(rig, joined(prompt, random_tokens(2, 90))), boundary) << chunk << " " << length;
    }
  }
}

TEST(PrefixReuse, PagesWithoutASnapshotAreNoHitUntilTheForkIsSeenTwice) {
  Rig rig(small_config());
  const auto system = random_tokens(0, 530);
  EXPECT_EQ(cached_tokens(rig, joined(system, random_tokens(1, 300))), 0);
  EXPECT_EQ(cached_tokens(rig, joined(system, random_tokens(2, 300))), 0);
  EXPECT_EQ(cached_tokens(rig, joined(system, random_tokens(3, 300))), 512);
}

TEST(PrefixReuse, WithNoRecurrentStateEveryPageIsAHit) {
  SchedulerConfig config = small_config();
  config.states = 0;
  Rig rig(config);
  cached_tokens(rig, random_tokens(0, 800));
  EXPECT_EQ(cached_tokens(rig, joined(random_tokens(0, 530), random_tokens(1, 300))), 512);
}

TEST(PrefixReuse, LongPromptsAreKeptAtACoarseInterval) {
  SchedulerConfig config = small_config();
  config.prompt_snapshot_tokens = 1024;
  Rig rig(config);
  cached_tokens(rig, random_tokens(0, 5000));
  EXPECT_EQ(cached_tokens(rig, joined(random_tokens(0, 3500), random_tokens(1, 100))), 3072);
}

TEST(PrefixReuse, ALongAnswerLeavesOneSnapshotNearItsEnd) {
  for (const bool speculates : {false, true}) {
    SchedulerConfig config = small_config();
    if (speculates) config.speculation = draft_of_seven(false);
    Rig rig(config, {}, 3);
    const auto prompt = random_tokens(0, 100);
    const auto answer = rig.serve(request_of(prompt, 1100)).transcript.tokens;
    EXPECT_EQ(rig.scheduler.stats().cached_states, 2);
    EXPECT_EQ(cached_tokens(rig, joined(prompt, answer)), 64 + 4 * 256);
  }
}

TEST(PrefixReuse, AFollowUpIsRightWhereverTheAnswerEnded) {
  SchedulerConfig config = {.pages = 16, .states = 8, .slots = 1, .max_context = 512, .max_prefill_rows = 512};
  config.decode_snapshot_tokens = kPageTokens;
  config.speculation = draft_of_seven(false);
  config.speculation.block = config.speculation.max_proposals = kMaxProposals;
  for (const int in_flight : {1, 2, 8}) {
    for (const int32_t prompt_tokens : {50, 64, 65}) {
      for (int32_t max_tokens = 1; max_tokens < 200; ++max_tokens) {
        // With proposals refused, a snapshot is ordered steps before it is due.
        Rig rig(config, {.survival = std::vector<float>(kMaxProposals, prompt_tokens == 50 ? 0.5F : 1)}, in_flight);
        const auto prompt = random_tokens(0, prompt_tokens);
        const auto turn = joined(prompt, rig.serve(request_of(prompt, max_tokens)).transcript.tokens);
        ASSERT_LE(rig.scheduler.stats().cached_pages * kPageTokens, std::ssize(turn));
        ASSERT_NO_THROW(cached_tokens(rig, joined(turn, {1})));
      }
    }
  }
}

TEST(PrefixReuse, WhatRanPastAStopIsNotCached) {
  SchedulerConfig config = small_config();
  config.speculation = draft_of_seven(false);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Rig rig(config, {.survival = std::vector<float>(7, 1)});
    Request request = request_of(random_tokens(seed, 60), 100);
    request.stop_tokens = {0, 1, 2};
    const int64_t length = 60 + std::ssize(rig.serve(request).transcript.tokens);
    EXPECT_EQ(rig.scheduler.stats().cached_pages, length / kPageTokens);
  }
}

TEST(PrefixReuse, ChoicesOfOnePromptComputeItOnce) {
  Rig rig(small_config());
  for (int choice = 0; choice < 8; ++choice) rig.add(request_of(random_tokens(0, 1024), 5));
  rig.drain();
  EXPECT_EQ(rig.prefill_rows(), 1024 + 7 * 64);
}

TEST(PrefixReuse, ABurstComputesItsSystemPromptOnce) {
  for (const int32_t states : {0, 64}) {
    SchedulerConfig config = small_config();
    config.states = states;
    Rig rig(config);
    for (int user = 1; user <= 30; ++user)
      rig.add(request_of(joined(random_tokens(0, 3200), random_tokens(user, 200)), 5));
    rig.drain();
    EXPECT_EQ(rig.prefill_rows(), 3200 + 30 * 200);
  }
}

TEST(PrefixReuse, ABurstThatComesTooLateForItsLeaderFindsAnother) {
  Rig rig(small_config());
  for (int user = 1; user <= 10; ++user) {
    rig.add(request_of(joined(random_tokens(0, 640), random_tokens(user, 200)), 5));
    if (user == 1) rig.submit();
  }
  rig.drain();
  EXPECT_EQ(rig.prefill_rows(), 2 * 640 + 10 * 200);
}

TEST(PrefixReuse, FollowersGoOnWhenTheirLeaderIsCancelled) {
  Rig rig(small_config());
  for (int choice = 0; choice < 3; ++choice) rig.add(request_of(random_tokens(0, 5000), 5));
  rig.submit();
  rig.cancel(0);
  rig.drain();
  EXPECT_EQ(rig.clients[2].cached_tokens, 4992);
}

TEST(PrefixReuse, SaltsDoNotShare) {
  Rig rig(small_config());
  Request request = request_of(random_tokens(0, 300), 2);
  rig.serve(request);
  request.cache_salt = "tenant";
  EXPECT_EQ(rig.serve(request).cached_tokens, 0);
  EXPECT_EQ(rig.serve(request).cached_tokens, 256);
}

TEST(PrefixReuse, ScoringAPromptTakesNoHitButLeavesOne) {
  Rig rig(small_config());
  Request request = request_of(random_tokens(0, 300), 0);
  request.sampler.top_logprobs = 0;
  request.scores_prompt = true;
  rig.serve(request);
  EXPECT_EQ(rig.serve(request).cached_tokens, 0);
  EXPECT_EQ(rig.clients[1].transcript.prompt_logprobs.size(), 299U);
  EXPECT_EQ(cached_tokens(rig, request.prompt), 256);
}

TEST(PrefixReuse, WhenOffNothingIsKept) {
  SchedulerConfig config = small_config();
  config.prefix_cache = false;
  Rig rig(config);
  cached_tokens(rig, random_tokens(0, 300));
  EXPECT_EQ(cached_tokens(rig, random_tokens(0, 300)), 0);
  EXPECT_EQ(rig.scheduler.stats().free_pages, config.pages);
  EXPECT_EQ(rig.scheduler.stats().free_states, config.states);
}

TEST(PrefixReuse, NothingFromANonFiniteStepIsCached) {
  SchedulerConfig config = small_config();
  config.max_prefill_rows = 128;
  config.prompt_snapshot_tokens = 128;
  Rig rig(config);
  rig.add(request_of(random_tokens(0, 600), 5));
  rig.submit();
  rig.executor.behaviour.nan_chance = 1;
  rig.drain();
  EXPECT_EQ(rig.clients[0].transcript.finish, FinishReason::kNonFinite);
  EXPECT_EQ(rig.scheduler.stats().non_finite_failures, 1);
  EXPECT_EQ(rig.scheduler.stats().cached_pages, 2);
  rig.executor.behaviour.nan_chance = 0;
  EXPECT_EQ(cached_tokens(rig, random_tokens(0, 600)), 128);
}

}  // namespace
}  // namespace moat::fake
