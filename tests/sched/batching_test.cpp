#include <gtest/gtest.h>

#include "sched/support/rig.h"

namespace moat::fake {
namespace {

constexpr int32_t kMillion = 1 << 20;

// A device that takes just the time that the configuration says, and keeps its longest step.
Behaviour as_estimated(const SchedulerConfig& config, double& longest_seconds) {
  const auto seconds = [model = CostModel(config.cost), &longest_seconds](const StepLoad& load) {
    longest_seconds = std::max(longest_seconds, model.estimate(load).seconds);
    return model.estimate(load).seconds;
  };
  return {.checks_every_read = false, .seconds = seconds};
}

int steps_to_first_token(Rig& rig, Request request) {
  const Rig::Client& client = rig.clients[rig.add(std::move(request))];
  int steps = 0;
  for (; client.transcript.tokens.empty(); ++steps) rig.step();
  return steps;
}

SchedulerConfig config_with_pages(int32_t pages) {
  SchedulerConfig config = small_config();
  config.pages = pages;
  return config;
}

TEST(Batching, AFreshPromptTakesOneStep) {
  for (const int32_t length : {1000, 1024, 8192}) {
    Rig rig(k3_config(16384));
    EXPECT_EQ(steps_to_first_token(rig, request_of(random_tokens(0, length), 10)), 1) << length;
  }
}

TEST(Batching, ALoneLongPromptRunsInFullChunks) {
  const SchedulerConfig config = k3_config(180'000);
  double longest_seconds = 0;
  Rig rig(config, as_estimated(config, longest_seconds));
  EXPECT_EQ(steps_to_first_token(rig, request_of(random_tokens(0, 172'000), 1)), ceil_div(172'000, 8192));
}

TEST(Batching, AMillionTokensNeitherStallUsersNorBlockShortPrompts) {
  const SchedulerConfig config = k3_config(kMillion);
  double longest_seconds = 0;
  Rig rig(config, as_estimated(config, longest_seconds));
  rig.add(request_of(random_tokens(0, 100), 2000));
  rig.step();
  const Rig::Client& long_one = rig.clients[rig.add(request_of(random_tokens(1, kMillion - 1), 1))];
  for (uint64_t seed = 2; !long_one.transcript.finish; ++seed) {
    EXPECT_LE(steps_to_first_token(rig, request_of(random_tokens(seed, 1000), 1)), 3);
    for (int step = 0; step < 50; ++step) rig.step();
  }
  EXPECT_LT(longest_seconds, config.max_stall_seconds + 0.02);
  EXPECT_FALSE(rig.clients[0].transcript.finish);
  rig.drain();
}

TEST(Batching, ShortChunksOnLongCachedContextsDoNotStallUsers) {
  constexpr int32_t kLength = 64 * kPageTokens + 1;
  SchedulerConfig config = k3_config(16384);
  config.cost.chunk_token_seconds = 0.1 / kLength;
  int32_t most_chunks = 0;
  const auto seconds = [&, model = CostModel(config.cost)](const StepLoad& load) {
    if (load.sequences > 0) most_chunks = std::max(most_chunks, load.prefill_rows);
    return model.estimate(load).seconds;
  };
  Rig rig(config, {.checks_every_read = false, .seconds = seconds});
  const Request warm = request_of(random_tokens(0, kLength), 1);
  steps_to_first_token(rig, warm);
  steps_to_first_token(rig, request_of(random_tokens(1, 10), 1000));
  for (int i = 0; i < 30; ++i) rig.add(warm);
  steps_to_first_token(rig, warm);
  EXPECT_GE(most_chunks, 1);
  EXPECT_LE(most_chunks, 8);  // each has one row, and takes a quarter of the stall allowed
}

TEST(Batching, AStreamOfShortPromptsDoesNotStarveALongOne) {
  SchedulerConfig config = small_config();
  config.max_prefill_rows = 128;
  Rig rig(config);
  rig.add(request_of(random_tokens(0, 1280), 1));
  for (uint64_t step = 1; step <= 20; ++step) {
    rig.add(request_of(random_tokens(step, 128), 1));
    rig.step();
  }
  EXPECT_TRUE(rig.clients[0].transcript.finish);
  rig.drain();
}

TEST(Batching, ASlowDeviceStillGetsLargeChunks) {
  SchedulerConfig config = small_config();
  config.cost = {.fixed_seconds = 5, .row_seconds = 0.01};
  Rig rig(config);
  EXPECT_EQ(steps_to_first_token(rig, request_of(random_tokens(0, 1900), 1)), 1);
}

TEST(Memory, RequestsOfKnownLengthAreNeverPreempted) {
  Rig rig(config_with_pages(100));
  for (int user = 0; user < 20; ++user) rig.add(request_of(random_tokens(user, 1024), 400));
  rig.drain();
  EXPECT_EQ(rig.scheduler.stats().preemptions, 0);
}

TEST(Memory, TheYoungestIsPreemptedAndResumesWithItsPenaltiesAndScores) {
  Rig rig(config_with_pages(40));
  for (int user = 0; user < 2; ++user) {
    Request request = request_of(random_tokens(user, 100), user == 0 ? 1250 : 2000);
    request.sampler.presence_penalty = 1;
    request.sampler.top_logprobs = 0;
    request.scores_prompt = true;
    rig.add(request);
  }
  rig.drain();
  EXPECT_EQ(rig.scheduler.stats().preemptions, 1);
  EXPECT_EQ(rig.scheduler.stats().prompt_tokens, 200);
  const StepPlan* resumed = nullptr;
  for (const StepPlan& plan : rig.plans) resumed = plan.setups.empty() ? resumed : &plan;
  EXPECT_EQ(resumed->setups[0].sampler.seed, 1U);
  EXPECT_GT(resumed->sequences[0].sequence.context, 1000);
}

TEST(Memory, APromptPreemptedWhileBeingScoredRepeatsNoScore) {
  SchedulerConfig config = config_with_pages(22);
  config.headroom_tokens = 0;
  // It shares its first step, so its chunks fall elsewhere the second time.
  config.max_prefill_rows = 7;
  Rig rig(config);
  rig.add(request_of({1, 2, 3}, 100));
  Request request = request_of(random_tokens(0, 1300), 1);
  request.sampler.top_logprobs = 0;
  request.scores_prompt = true;
  rig.add(request);
  while (rig.scheduler.has_work() && rig.scheduler.stats().preemptions == 0) rig.step();
  EXPECT_GT(rig.clients[1].transcript.prompt_logprobs.size(), 0U);
  EXPECT_LT(rig.clients[1].transcript.prompt_logprobs.size(), 1299U);
  rig.drain();
}

TEST(Memory, SmallRequestsPassALargeOneThatWaitsButCannotStarveIt) {
  Rig rig(config_with_pages(100));
  rig.add(request_of(random_tokens(0, 3000), 100));
  const Rig::Client& large = rig.clients[rig.add(request_of(random_tokens(1, 6000), 1))];
  EXPECT_LE(steps_to_first_token(rig, request_of({1}, 20)), 3);
  for (int step = 0; step < 150; ++step) {
    rig.add(request_of({2}, 20));
    rig.step();
  }
  EXPECT_TRUE(large.transcript.finish);
  rig.drain();
}

}  // namespace
}  // namespace moat::fake
