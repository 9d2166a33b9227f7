#include <gmock/gmock.h>

#include <cmath>
#include <fstream>

#include "checkpoint/safetensors.h"
#include "engine/harness.h"

namespace moat {
namespace {

using test::gap_to_prefill;
using test::generate;
using test::kRoundingNats;
using test::make_gpu_like_backend;
using test::mean_gap;
using test::nano_options;
using test::sampled_request;
using test::score_prompt;
using test::text_request;

TEST(Generation, EveryChunkSizeGivesTheSameScores) {
  EngineOptions options = nano_options();
  const std::vector<TokenId> prompt = text_request(720, 0).prompt;
  options.max_prefill_rows = 1024;
  const std::vector<TokenScore> whole = score_prompt(*start_engine(options, make_gpu_like_backend()), prompt);
  // 37 rows attend in absorbed form; 140 attend to expanded slices, and need two by the end.
  for (const int32_t rows : {37, 140}) {
    options.max_prefill_rows = rows;
    const auto engine = start_engine(options, make_gpu_like_backend());
    EXPECT_LT(mean_gap(score_prompt(*engine, prompt), whole), kRoundingNats) << rows;
  }
}

TEST(Generation, AOneTokenChunkStartsFromZeroStateInAUsedSlot) {
  EngineOptions options = nano_options();
  options.max_running = 1;
  options.max_prefill_rows = 1;
  const auto engine = start_engine(options, make_gpu_like_backend());
  const Update first = generate(*engine, text_request(1, 6));
  generate(*engine, text_request(9, 6, 1));
  const Update again = generate(*engine, text_request(1, 6));
  EXPECT_EQ(first.finish, FinishReason::kLength);
  EXPECT_EQ(mean_gap(again.scores, first.scores), 0);
}

class EachDrafter : public testing::TestWithParam<SpeculationOptions> {
 protected:
  static EngineOptions options() {
    EngineOptions options = nano_options();
    options.speculation = GetParam();
    return options;
  }
};

TEST_P(EachDrafter, PaddedBatchesAgreeWithPrefill) {
  const auto engine = start_engine(options(), make_gpu_like_backend());
  std::vector<Request> requests;
  for (const int32_t length : {1, 2, 63, 64, 150})
    requests.push_back(sampled_request(length, 24 + length % 7, length % 9));
  const std::vector<Update> outputs = generate(*engine, requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_EQ(outputs[i].tokens.size(), requests[i].max_tokens);
    EXPECT_LT(gap_to_prefill(*engine, requests[i], outputs[i]), kRoundingNats) << i;
  }
  if (GetParam().algorithm != SpeculativeAlgorithm::kOff) {
    EXPECT_GT(engine->stats().scheduler.accepted_tokens, 0);
  }
}

TEST_P(EachDrafter, MasksBindTheirOwnRequestsAlone) {
  const auto engine = start_engine(options(), make_gpu_like_backend());
  const std::vector<Request> requests = {test::masked_request(90, 40, 1), text_request(70, 40, 2),
                                         test::masked_request(230, 24, 3)};
  const std::vector<Update> outputs = generate(*engine, requests);
  EXPECT_GT(test::count_forced_tokens(requests[0], outputs[0]), 0);
  EXPECT_GT(test::count_forced_tokens(requests[2], outputs[2]), 0);
  for (size_t i = 0; i < outputs[1].tokens.size(); ++i) {
    EXPECT_EQ(outputs[1].tokens[i], outputs[1].scores[i].top_tokens[0]);
  }
  EXPECT_LT(gap_to_prefill(*engine, requests[0], outputs[0]), kRoundingNats);
  // The engine must be able to stop while a step awaits its masks.
  engine->submit(test::masked_request(5, 900, 0), [](const Update& /*update*/) {});
  generate(*engine, text_request(5, 3));
}

TEST_P(EachDrafter, AWarmPrefixAgreesWithAColdOne) {
  const auto engine = start_engine(options(), make_gpu_like_backend());
  const Request first = text_request(150, 4);
  generate(*engine, first);

  Request follow_up = sampled_request(190, 16, 0);
  Request fork = follow_up;
  fork.prompt[100] = '#';
  const std::vector<Update> outputs = generate(*engine, {follow_up, fork});
  EXPECT_EQ(outputs[0].cached_tokens, 128);
  EXPECT_LE(outputs[1].cached_tokens, 64);
  EXPECT_LT(gap_to_prefill(*engine, follow_up, outputs[0]), kRoundingNats);
  EXPECT_LT(gap_to_prefill(*engine, fork, outputs[1]), kRoundingNats);
}

TEST_P(EachDrafter, PreemptedRequestsResumeWhereTheyWere) {
  EngineOptions tight = options();
  tight.max_cache_tokens = 18 * kPageTokens;  // enough to admit both, but not for both to end
  const auto engine = start_engine(tight, make_gpu_like_backend());
  std::vector<Request> requests(2, sampled_request(20, 600, 1));  // alike, so that they grow in step
  requests[1].cache_salt = "apart";
  const std::vector<Update> outputs = generate(*engine, requests);
  EXPECT_GT(engine->stats().scheduler.preemptions, 0);
  for (size_t i = 0; i < requests.size(); ++i)
    EXPECT_LT(gap_to_prefill(*engine, requests[i], outputs[i]), kRoundingNats);
}

TEST_P(EachDrafter, NonFiniteLogitsFailOneRequestAndLeaveNoTrace) {
  constexpr TokenId kPoison = 400;
  const test::ModelCopy copy;
  const Checkpoint checkpoint(test::kNanoPath);
  const auto row = checkpoint.tensor("language_model.model.embed_tokens.weight").data.subspan(kPoison * 512, 512);
  copy.replace("model-00001-of-000002.safetensors", {reinterpret_cast<const char*>(row.data()), row.size()},
               std::string(row.size(), '\xff'));
  EngineOptions damaged = options();
  damaged.model_path = copy.path();
  const auto engine = start_engine(damaged, make_gpu_like_backend());

  const Request healthy = text_request(100, 12);
  Request poisoned = healthy;
  poisoned.prompt[10] = kPoison;
  for (int32_t round = 1; round <= 2; ++round) {
    const std::vector<Update> outputs = generate(*engine, {poisoned, healthy});
    EXPECT_EQ(outputs[0].finish, FinishReason::kNonFinite);
    EXPECT_EQ(outputs[0].cached_tokens, 0);
    EXPECT_TRUE(outputs[0].tokens.empty());
    EXPECT_LT(gap_to_prefill(*engine, healthy, outputs[1]), kRoundingNats);
    EXPECT_EQ(engine->stats().scheduler.non_finite_failures, round);
  }
}

std::string drafter_name(const testing::TestParamInfo<SpeculationOptions>& info) {
  return std::array{"none", "dspark", "dspark_3", "ngram"}[info.index];
}

INSTANTIATE_TEST_SUITE_P(
    Generation, EachDrafter,
    testing::Values(SpeculationOptions{}, SpeculationOptions{SpeculativeAlgorithm::kDspark, test::kNanoDraftPath},
                    SpeculationOptions{SpeculativeAlgorithm::kDspark, test::kNanoDraftPath, 3, false},
                    SpeculationOptions{SpeculativeAlgorithm::kNgram, {}, {}, false}),
    drafter_name);

TEST(Generation, AnFp8CacheStaysClose) {
  EngineOptions options = nano_options();
  const std::vector<TokenId> prompt = text_request(300, 0).prompt;
  const std::vector<TokenScore> exact = score_prompt(*start_engine(options, make_gpu_like_backend()), prompt);
  options.cache_type = CacheType::kE4m3;
  const double gap = mean_gap(score_prompt(*start_engine(options, make_gpu_like_backend()), prompt), exact);
  EXPECT_GT(gap, 0);
  EXPECT_LT(gap, kRoundingNats);
}

TEST(Rehearsal, RoutesEvenlyAndAcceptsByTheCurve) {
  EngineOptions options = nano_options();
  options.rehearse = true;
  options.tp_size = 4;
  options.speculation = {SpeculativeAlgorithm::kDspark, test::kNanoDraftPath, {}, false};
  const auto engine = start_engine(options, make_gpu_like_backend());
  const std::vector<Request> requests = {sampled_request(3, 600, 0), sampled_request(3, 600, 1)};
  for (const Update& output : generate(*engine, requests)) EXPECT_EQ(output.finish, FinishReason::kLength);

  const EngineStats stats = engine->stats();
  EXPECT_TRUE(engine->model().is_rehearsal);
  EXPECT_NEAR(1 + 1.0 * stats.scheduler.accepted_tokens / stats.scheduler.verify_rounds, 3.84, 0.4);
  EXPECT_NEAR(stats.distinct_experts / stats.even_distinct_experts, 1, 0.05);
}

}  // namespace
}  // namespace moat
