#include "loadgen/bench.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>
#include <sstream>

#include "base/error.h"
#include "scripted_server.h"
#include "support/files.h"

namespace moat::test {
namespace {

using namespace loadgen;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::ThrowsMessage;

constexpr double kExact = 1e-6;
constexpr double kAbsent = -1;

Spread of(const std::optional<Spread>& spread) { return spread.value_or(Spread{}); }

class BenchTest : public testing::Test {
 public:
  TemporaryFolder folder;
  BenchOptions options{.server = {.url = "http://scripted", .api_key = "sk-secret"},
                       .workload = {.input_tokens = {100, 100}, .output_tokens = {21, 21}},
                       .warms_up = false,
                       .output_file = folder.path() / "result.json"};
  std::ostringstream printed;
  std::vector<ScriptedServer::Seen> requests;

  BenchResult run(const Script& script = {}) {
    ScriptedServer server(script);
    BenchResult result = run_bench(options, server, printed, [](const std::string&) {});
    requests = server.requests();
    return result;
  }
  Summary first_run(const Script& script = {}) { return run(script).runs.at(0); }

  std::filesystem::path file(std::string_view text) const {
    write_file(folder.path() / "data", text);
    return folder.path() / "data";
  }

  // The standard deviation of the gaps between requests, over their mean.
  double gap_variation() const {
    const double gaps = static_cast<double>(requests.size()) - 1;
    const double mean = (requests.back().seconds - requests.front().seconds) / gaps;
    double squares = 0;
    for (size_t i = 1; i < requests.size(); ++i)
      squares += std::pow(requests[i].seconds - requests[i - 1].seconds - mean, 2);
    return std::sqrt(squares / gaps) / mean;
  }
};

TEST_F(BenchTest, EveryFigureMatchesTheScript) {
  options.loads = {{.concurrency = 4}};
  const Summary run = first_run({.reasoning_tokens = 10, .cached_share = 0.25});
  EXPECT_EQ(run.completed, 20);
  EXPECT_EQ(std::ranges::max(requests, {}, &ScriptedServer::Seen::open).open, 4);
  EXPECT_EQ(run.input_tokens, 20 * 100);
  EXPECT_NEAR(of(run.ttft_ms).median, 200, kExact);
  EXPECT_NEAR(of(run.ttfa_ms).p99, 300, kExact);
  EXPECT_NEAR(of(run.tpot_ms).mean, 10, kExact);
  EXPECT_NEAR(of(run.e2e_ms).p90, 400, kExact);
  EXPECT_NEAR(of(run.user_rate).median, 100, kExact);
  EXPECT_NEAR(run.per_second(run.output_tokens), 4 * 21 / 0.4, kExact);
  EXPECT_NEAR(run.steady_output_rate.value_or(kAbsent), 4 * 21 / 0.4, kExact);
  EXPECT_EQ(run.cache_hit_rate, 0.25);
  EXPECT_EQ(run.joules_per_token, 2);
  EXPECT_EQ(run.memory_bytes, 1e9);
  EXPECT_THAT(run.warnings, IsEmpty());
}

TEST_F(BenchTest, TokensThatShareAChunkAreCountedFromUsage) {
  const Summary run = first_run({.step_seconds = 0.03, .tokens_a_step = 3});
  EXPECT_NEAR(of(run.tpot_ms).median, 10, kExact);
  EXPECT_EQ(run.accept_length, 3);
  EXPECT_THAT(run.warnings, Contains(HasSubstr("made-up prompts")));
}

TEST_F(BenchTest, TheSteadyRateLeavesOutTheDrain) {
  options.loads = {{.concurrency = 4}};
  options.sessions = 17;
  const Summary run = first_run();
  EXPECT_NEAR(run.per_second(run.output_tokens), 17 * 21 / 2.0, kExact);
  EXPECT_NEAR(run.steady_output_rate.value_or(kAbsent), 4 * 21 / 0.4, kExact);
  options.sessions = 4;
  EXPECT_THAT(first_run().warnings, Contains(HasSubstr("ramp and drain")));
}

TEST_F(BenchTest, ASeedRepeatsLengthsButNeverAPrompt) {
  options.workload.input_tokens = {100, 200};
  options.sessions = 300;
  const Summary summary = first_run();
  EXPECT_NEAR(summary.per_request(summary.input_tokens), 150, 5);
  const auto earlier = requests;
  run();
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(requests[i].prompt.size(), earlier[i].prompt.size());
    EXPECT_NE(requests[i].prompt.substr(0, 100), earlier[i].prompt.substr(0, 100));
  }
}

TEST_F(BenchTest, ArrivalsHaveTheRateAndBurstinessAskedFor) {
  options.loads = {{.request_rate = 50}};
  options.sessions = 1000;
  options.workload.output_tokens = {1, 1};
  run({.first_token_seconds = 5});
  EXPECT_NEAR(requests.back().seconds - requests.front().seconds, 20, 0.3);
  EXPECT_NEAR(gap_variation(), 1, 0.15);
  options.burstiness = 0.25;
  run();
  EXPECT_NEAR(gap_variation(), 2, 0.4);
}

TEST_F(BenchTest, ShortPromptsAreSizedByAShortProbe) {
  ScriptedServer server;
  run_bench(options, server, printed, [](const std::string&) {});
  EXPECT_LE(server.probe_bytes(), 2048);
}

TEST_F(BenchTest, ATurnFollowsTheLastWithItsReply) {
  options.workload.turns = 2;
  options.workload.think_seconds = 3;
  options.workload.output_tokens = {2, 2};
  run({.reasoning_tokens = 1});
  EXPECT_TRUE(requests[1].prompt.starts_with(requests[0].prompt + "said said "));
  EXPECT_NEAR(requests[1].seconds - requests[0].seconds, 3.21, kExact);
  EXPECT_EQ(requests[2].prompt.size(), requests[0].prompt.size());
}

TEST_F(BenchTest, SessionsShareTheirPrefixesAndNoMore) {
  options.workload.shared_prefix_tokens = 50;
  options.workload.prefixes = 2;
  EXPECT_EQ(first_run().input_tokens, 8 * 150);
  const auto different = [&](size_t bytes) {
    std::set<std::string> starts;
    for (const auto& request : requests) starts.insert(request.prompt.substr(0, bytes));
    return starts.size();
  };
  EXPECT_EQ(different(250), 2);
  EXPECT_EQ(different(350), 8);
}

TEST_F(BenchTest, AMixedLoadHasItsShareOfLongPrompts) {
  options.workload.long_share = 0.25;
  options.workload.long_input_tokens = 5000;
  const Summary run = first_run();
  EXPECT_NEAR(run.input_tokens, 6 * 100 + 2 * 5000, 10);
  EXPECT_TRUE(run.short_ttft_ms && run.long_ttft_ms);
}

TEST_F(BenchTest, ATraceKeepsItsTimesAndItsPrefixes) {
  options.workload.mooncake_file = file(
      "\xEF\xBB\xBF{\"timestamp\":1000,\"input_length\":600,\"output_length\":5,\"hash_ids\":[7,8]}\r\n\r\n"
      "{\"timestamp\":3500,\"input_length\":700,\"output_length\":9,\"hash_ids\":[7,9]}");
  EXPECT_EQ(first_run().output_tokens, 14);
  EXPECT_NEAR(requests[1].seconds - requests[0].seconds, 2.5, kExact);
  EXPECT_EQ(requests[0].prompt.substr(0, 2500), requests[1].prompt.substr(0, 2500));
  EXPECT_NE(requests[0].prompt.substr(2600, 100), requests[1].prompt.substr(2600, 100));

  options.workload.mooncake_file =
      file("\n{\"timestamp\":0,\"input_length\":600,\"output_length\":5,\"hash_ids\":[7]}");
  EXPECT_THAT([&] { run(); }, ThrowsMessage<InputError>(HasSubstr("line 2 has 1 hash_ids for 600 tokens")));
}

TEST_F(BenchTest, ShareGptGivesPromptsAndReplyLengths) {
  options.workload.sharegpt_file = file(R"([{"conversations":[]}, 5, {"conversations":[{"from":"system","value":"s"},
      {"from":"human","value":"Say \"hi\""}, {"from":"gpt","value":"twenty bytes of text"}]}])");
  run();
  ASSERT_EQ(requests.size(), 1);
  EXPECT_TRUE(requests[0].prompt.ends_with("\n\nSay \"hi\""));
  EXPECT_NEAR(requests[0].max_tokens, 4, 1);
  options.loads = {{.concurrency = 2}};
  EXPECT_THAT([&] { run(); }, ThrowsMessage<InputError>(HasSubstr("too few for 2 users")));
}

TEST_F(BenchTest, TheSearchFindsTheHighestLoadWithinTheLimits) {
  options.limits = {.tpot_ms = 21.5};
  options.workload.output_tokens = {2, 2};
  const Script slower_with_users{.step_seconds_per_user = 0.001};
  EXPECT_EQ(run(slower_with_users).highest_load, Load{.concurrency = 11});
  options.loads = {{.concurrency = 40}};
  EXPECT_EQ(run(slower_with_users).highest_load, Load{.concurrency = 11});
  options.limits.highest_level = 50;
  EXPECT_EQ(run().highest_load, Load{.concurrency = 50});
  options.limits.ttft_ms = 1;
  EXPECT_EQ(run().highest_load, std::nullopt);
}

TEST_F(BenchTest, FailuresAreCountedApartAndMissTheLimits) {
  options.limits = {.e2e_ms = 1e6};
  const BenchResult result = run({.refuse_every = 4});
  const Summary& run = result.runs.at(0);
  EXPECT_EQ(run.completed, 6);
  EXPECT_EQ(run.errors.at("http_429").count, 2);
  EXPECT_NEAR(of(run.ttft_ms).least, 200, kExact);
  EXPECT_EQ(run.share_within_limits, 0.75);
  EXPECT_EQ(result.highest_load, std::nullopt);
  EXPECT_THAT(printed.str(), HasSubstr("http_429: slow down, ***"));
}

TEST_F(BenchTest, DoubtfulFiguresComeWithAWarning) {
  EXPECT_THAT(first_run({.sends_usage = false}).warnings, Contains(HasSubstr("no usage")));
  EXPECT_THAT(first_run({.most_tokens = 7, .refuses_extensions = true}).warnings,
              Contains(HasSubstr("33% of the tokens")));
  EXPECT_THAT(first_run({.cached_share = 0.9}).warnings, Contains(HasSubstr("was cached")));
  EXPECT_THAT(first_run({.busy_share = 0.9}).warnings, Contains(HasSubstr("bottleneck")));
  options.workload.input_tokens = {5, 5};  // fewer than the template's
  EXPECT_THAT(first_run().warnings, Contains(HasSubstr("prompts had")));
}

TEST_F(BenchTest, RepeatsFollowAnUncountedWarmUpAndPrecedeTheColdPrefill) {
  options.warms_up = true;
  options.repeats = 2;
  options.cold_prefill_tokens = 172'000;
  const BenchResult result = run();
  ASSERT_EQ(result.runs.size(), 4);
  EXPECT_EQ(requests.size(), 1 + 2 * 8 + 2);
  EXPECT_EQ(result.runs[1].completed, 8);
  EXPECT_NEAR(result.runs[3].input_tokens, 172'000, 100);
  EXPECT_THAT(printed.str(), HasSubstr("output tok/s 52.5 (52.5 to 52.5)"));
}

TEST_F(BenchTest, TheFileOutlivesAnInterruptAndHoldsNoSecret) {
  const BenchResult result = run(
      {.refuse_every = 2,
       .interrupt_at_seconds = 1.5,
       .pages = {{"/get_server_info", R"({"version":"0.5","tp_size":8,"api_key":"other-secret","limit":Infinity})"}}});
  EXPECT_TRUE(result.was_interrupted);
  EXPECT_EQ(result.runs.at(0).completed, 2);
  EXPECT_THAT(
      read_file(options.output_file),
      testing::AllOf(HasSubstr(R"("interrupted": true)"), HasSubstr(R"("complete": false)"),
                     HasSubstr(R"("version": "0.5")"), HasSubstr(R"("tp_size": "8")"), Not(HasSubstr("secret"))));
}

TEST_F(BenchTest, WhatCannotWorkIsRefusedBeforeAnyLoad) {
  options.workload.input_tokens = {200'000, 200'000};
  EXPECT_THAT([&] { run(); }, ThrowsMessage<InputError>(HasSubstr("the server takes 200000")));
  options.workload.input_tokens = {100, 100};
  options.output_file = folder.path() / "absent" / "result.json";
  EXPECT_THAT([&] { run(); }, ThrowsMessage<InputError>(HasSubstr("cannot write")));
  options.server.url = "http://user:password@scripted";
  EXPECT_THAT([&] { run(); }, ThrowsMessage<InputError>(Not(HasSubstr("user:password"))));
  EXPECT_THAT(printed.str(), IsEmpty());
}

}  // namespace
}  // namespace moat::test
