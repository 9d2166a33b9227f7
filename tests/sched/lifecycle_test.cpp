#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "sched/support/rig.h"

namespace moat::fake {
namespace {

SchedulerConfig speculating_config() {
  SchedulerConfig config = small_config();
  config.speculation = draft_of_seven(false);
  return config;
}

const Behaviour kAcceptsAll = {.survival = std::vector<float>(7, 1)};

// A request whose third token is a stop, as is its fifth, and whose first two are not.
Request stopping_request(int32_t max_tokens) {
  for (uint64_t seed = 0;; ++seed) {
    Request request = request_of(random_tokens(seed, 10), 8);
    request.sampler.top_logprobs = 0;
    const std::vector<TokenId> tokens = replay(request).tokens;
    request.stop_tokens = {tokens[4], tokens[2]};
    if (replay(request).tokens.size() != 3) continue;
    request.max_tokens = max_tokens;
    return request;
  }
}

TEST(Stop, InsideAnAcceptedRunCutsTokensAndScoresThere) {
  for (const int32_t max_tokens : {3, 5, 100}) {
    Rig rig(speculating_config(), kAcceptsAll);
    const Transcript& transcript = rig.serve(stopping_request(max_tokens)).transcript;
    EXPECT_EQ(transcript.finish, FinishReason::kStopToken);
    EXPECT_EQ(transcript.tokens.size(), 3U);
    EXPECT_EQ(transcript.logprobs.size(), 3U);
    EXPECT_EQ(rig.scheduler.stats().generated_tokens, 3);
  }
}

TEST(Stop, BeyondTheLimitGivesLength) {
  Rig rig(speculating_config(), kAcceptsAll);
  const Transcript& transcript = rig.serve(stopping_request(2)).transcript;
  EXPECT_EQ(transcript.finish, FinishReason::kLength);
  EXPECT_EQ(transcript.tokens.size(), 2U);
}

TEST(Stop, NoStepIsPlannedPastACertainEnd) {
  for (const int32_t max_tokens : {0, 1, 2, 9}) {
    Rig rig(small_config(), {}, 4);
    rig.serve(request_of({1, 2}, max_tokens));
    EXPECT_EQ(std::ssize(rig.plans), std::max(max_tokens, 1));
  }
}

TEST(Stop, TheWholeContextFitsTheSmallestPool) {
  SchedulerConfig config = speculating_config();
  config.max_context = 256 - kMaxProposals - 1;
  config.pages = page_table_columns(config.max_context);
  Rig rig(config, kAcceptsAll, 4);
  EXPECT_EQ(rig.serve(request_of({1}, config.max_context - 1)).transcript.finish, FinishReason::kLength);
}

TEST(State, AOneTokenPromptIsPrefilledFromZerosInAUsedSlot) {
  SchedulerConfig config = speculating_config();
  config.slots = config.states = 1;
  Rig rig(config, {.nan_chance = 1});
  rig.serve(request_of(random_tokens(0, 30), 20));
  rig.executor.behaviour.nan_chance = 0;
  rig.plans.clear();
  EXPECT_EQ(rig.serve(request_of({3}, 20)).transcript.finish, FinishReason::kLength);
  EXPECT_EQ(rig.plans[0].sequences[0].kind, SequenceKind::kPrefill);
  EXPECT_EQ(rig.plans[0].sequences[0].sequence.initial_state, kNone);
}

TEST(State, ALastPromptTokenIsNotPaddedInASpeculativeBatch) {
  Rig rig(speculating_config());
  rig.serve(request_of(random_tokens(0, 65), 1));
  rig.add(request_of({1}, 100));
  rig.step();
  rig.add(request_of(random_tokens(0, 65), 10));
  ASSERT_TRUE(rig.submit());
  const auto& sequences = rig.plans.back().sequences;
  ASSERT_EQ(sequences.size(), 2U);
  EXPECT_EQ(sequences[0].kind, SequenceKind::kVerify);
  EXPECT_EQ(sequences[1].kind, SequenceKind::kPrefill);
  EXPECT_EQ(sequences[1].sequence.rows, 1);
  rig.drain();
}

TEST(State, APlainStepAfterAcceptedProposalsSeesThem) {
  SchedulerConfig config = speculating_config();
  config.speculation.max_stepping_rows = 4;
  Rig rig(config, kAcceptsAll);
  rig.add(request_of({1}, 200));
  for (int step = 0; step < 5; ++step) rig.step();
  // These leave no rows for proposals while they run.
  for (int user = 0; user < 3; ++user) rig.add(request_of({2}, 10));
  rig.drain();
  const auto stops_drafting = [](const StepPlan& a, const StepPlan& b) {
    return a.runs_draft && b.stepping_rows == 4 && !b.runs_draft;
  };
  EXPECT_NE(std::ranges::adjacent_find(rig.plans, stops_drafting), rig.plans.end());
}

TEST(Abort, EndsARequestAtOnceInAnyState) {
  SchedulerConfig config = speculating_config();
  config.max_prefill_rows = 100;
  for (int events = 0; events < 16; ++events) {
    Rig rig(config);
    rig.add(request_of(random_tokens(0, 300), 5000));
    for (int event = 0; event < events; ++event) {
      if (!rig.submit()) rig.complete();
    }
    const size_t plans = rig.plans.size();
    rig.cancel(0);
    rig.drain();
    EXPECT_EQ(rig.plans.size(), plans);
    EXPECT_EQ(rig.scheduler.stats().cancellations, 1);
  }
}

TEST(Abort, FreesNothingThatAPlanInFlightNames) {
  Rig rig(small_config());
  rig.add(request_of(random_tokens(0, 300), 10));
  rig.submit();
  const SchedulerStats before = rig.scheduler.stats();
  rig.cancel(0);
  EXPECT_EQ(rig.scheduler.stats().free_pages, before.free_pages);
  EXPECT_EQ(rig.scheduler.stats().free_states, before.free_states);
  rig.complete();
  EXPECT_EQ(rig.scheduler.stats().free_pages, before.total_pages);
  EXPECT_EQ(rig.scheduler.stats().free_states, before.total_states);
}

TEST(Abort, AfterTheEndOrTwiceDoesNothing) {
  Rig rig(small_config());
  rig.serve(request_of({1}, 3));
  rig.cancel(0);
  rig.cancel(rig.add(request_of({1}, 3)));
  rig.cancel(1);
  EXPECT_EQ(rig.scheduler.stats().cancellations, 1);
  EXPECT_FALSE(rig.scheduler.has_work());
}

TEST(Abort, ReleasesAHitThatWasMatchedButNeverRun) {
  SchedulerConfig config = small_config();
  config.max_prefill_rows = 8;
  Rig rig(config);
  rig.serve(request_of(random_tokens(0, 300), 1));
  rig.add(request_of(random_tokens(1, 8), 1));
  const int matched = rig.add(request_of(random_tokens(0, 300), 1));
  rig.submit();
  ASSERT_EQ(rig.scheduler.stats().cached_states, 0);
  rig.cancel(matched);
  EXPECT_EQ(rig.scheduler.stats().cached_states, 1);
  rig.drain();
}

TEST(Refusal, ARequestThatCanNeverRunChangesNothing) {
  SchedulerConfig config = small_config();
  config.pages = 4;
  Rig rig(config);
  EXPECT_THROW(rig.add(request_of({}, 1)), InputError);
  EXPECT_THROW(rig.add(request_of({1}, -1)), InputError);
  EXPECT_THROW(rig.add(request_of({1}, INT32_MAX)), InputError);
  EXPECT_THROW(rig.add(request_of({1}, 256)), InputError);
  EXPECT_FALSE(rig.scheduler.has_work());
  EXPECT_EQ(rig.serve(request_of({1}, 255)).transcript.tokens.size(), 255U);
}

}  // namespace
}  // namespace moat::fake
