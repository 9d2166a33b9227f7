#include <gmock/gmock.h>

#include <set>

#include "base/error.h"
#include "engine/harness.h"
#include "engine/memory_plan.h"
#include "engine/rehearsed_ranks.h"
#include "engine/thread_cluster.h"

namespace moat {
namespace {

using test::gap_to_prefill;
using test::generate;
using test::kRoundingNats;
using test::sampled_request;
using testing::HasSubstr;

struct Degrees {
  int32_t tp;
  int32_t pp;
  int32_t dcp;
  SpeculativeAlgorithm algorithm;
  bool trims = false;
};

EngineOptions options_for(const Degrees& degrees) {
  EngineOptions options = test::nano_options();
  options.tp_size = degrees.tp;
  options.pp_size = degrees.pp;
  options.dcp_size = degrees.dcp;
  options.max_running = 3;
  options.speculation = {degrees.algorithm, test::kNanoDraftPath, {}, degrees.trims};
  return options;
}

class Ranks : public testing::TestWithParam<Degrees> {};

TEST_P(Ranks, AgreeWithOneRankColdAndWarm) {
  const auto alone = start_engine(options_for({1, 1, 1, GetParam().algorithm}), test::make_gpu_like_backend());
  const test::ThreadedEngine engine(options_for(GetParam()));
  // They cross page boundaries while decoding, and the last reuses a slot and a prefix.
  std::vector<Request> requests = {sampled_request(1, 20, 1), sampled_request(55, 24, 2), sampled_request(250, 16, 3)};
  std::vector<Update> outputs = generate(*engine, requests);
  outputs.push_back(generate(*engine, requests.emplace_back(sampled_request(270, 16, 3))));
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_EQ(outputs[i].tokens.size(), requests[i].max_tokens);
    EXPECT_LT(gap_to_prefill(*alone, requests[i], outputs[i]), kRoundingNats) << i;
  }
  EXPECT_GE(outputs.back().cached_tokens, 192);

  const std::vector<Request> masked = {test::masked_request(30, 20, 4), test::masked_request(40, 20, 5)};
  const std::vector<Update> forced = generate(*engine, masked);
  EXPECT_GT(test::count_forced_tokens(masked[0], forced[0]) + test::count_forced_tokens(masked[1], forced[1]), 0);
  EXPECT_LT(gap_to_prefill(*alone, masked[0], forced[0]), kRoundingNats);

  if (GetParam().algorithm != SpeculativeAlgorithm::kDspark || GetParam().trims) return;
  // A draft that missed a tap would still give the right tokens, only slowly.
  const auto rounds = [](Generator& generator) {
    const int64_t before = generator.stats().scheduler.verify_rounds;
    generate(generator, test::text_request(100, 64));
    return generator.stats().scheduler.verify_rounds - before;
  };
  EXPECT_NEAR(rounds(*engine), rounds(*alone), 2);
}

TEST(ManyRanks, ShareOutTheRowsOfALongChunk) {
  const auto long_chunks = [](int32_t tp, int32_t pp) {
    EngineOptions options = options_for({tp, pp, 1, SpeculativeAlgorithm::kDspark});
    options.max_prefill_rows = 512;
    return options;
  };
  const auto alone = start_engine(long_chunks(1, 1), test::make_gpu_like_backend());
  const test::ThreadedEngine engine(long_chunks(4, 2));
  const Request request = test::text_request(445, 48);  // the last rank's rows end in padding
  const Update output = generate(*engine, request);
  EXPECT_LT(gap_to_prefill(*alone, request, output), kRoundingNats);
  EXPECT_LT(test::mean_gap(test::score_prompt(*engine, request.prompt), test::score_prompt(*alone, request.prompt)),
            kRoundingNats);

  // The draft needs the taps of every rank's rows.
  const int64_t before = alone->stats().scheduler.verify_rounds;
  generate(*alone, request);
  EXPECT_NEAR((*engine).stats().scheduler.verify_rounds, alone->stats().scheduler.verify_rounds - before, 2);
}

TEST(Rehearsal, GivesNoTwoGatheredRowsTheSameValues) {
  const Backend backend = test::make_gpu_like_backend();
  RehearsedRanks ranks({0, 4}, {}, *backend.ops);
  std::vector<Bf16> values(size_t{8} * 64, to_bf16(NAN));
  for (int32_t i = 0; i < 2 * 64; ++i) values[i] = to_bf16(static_cast<float>(i));
  const Matrix<Bf16> rows = dense_matrix(values.data(), 8, 64);
  ranks.gather_rows(rows);
  std::set<float> firsts;
  for (int32_t row = 0; row < rows.rows; ++row) firsts.insert(to_float(rows.at(row, 0)));
  EXPECT_EQ(firsts.size(), 8);
  EXPECT_TRUE(std::ranges::none_of(values, [](Bf16 value) { return std::isnan(to_float(value)); }));
}

std::string degrees_name(const testing::TestParamInfo<Degrees>& info) {
  return fmt::format("tp{}_pp{}_dcp{}", info.param.tp, info.param.pp, info.param.dcp);
}

INSTANTIATE_TEST_SUITE_P(Split, Ranks,
                         testing::Values(Degrees{2, 2, 2, SpeculativeAlgorithm::kDspark},
                                         Degrees{4, 1, 2, SpeculativeAlgorithm::kOff},
                                         Degrees{1, 3, 1, SpeculativeAlgorithm::kDspark, true},
                                         Degrees{1, 6, 1, SpeculativeAlgorithm::kNgram}),
                         degrees_name);

TEST(Degrees, AreRefusedWithTheReason) {
  const auto error_for = [](int32_t tp, int32_t pp, int32_t dcp) {
    return test::input_error_of([&] { read_deployment(options_for({tp, pp, dcp, SpeculativeAlgorithm::kOff})); });
  };
  EXPECT_THAT(error_for(8, 1, 1), HasSubstr("these do: 1, 2, 4"));
  EXPECT_THAT(error_for(1, 7, 1), HasSubstr("more than the model's 6 layers"));
  EXPECT_THAT(error_for(2, 1, 4), HasSubstr("must divide --tp-size 2"));
}

TEST(Degrees, StripesAndStagesShareOutTheCache) {
  const auto page_bytes = [](int32_t pp, int32_t dcp) {
    const Deployment last = read_deployment(options_for({4, pp, dcp, SpeculativeAlgorithm::kOff}), 4 * pp - 1);
    return static_cast<double>(measure_memory(last, {.slots = 1, .pages = 4000}).pages);
  };
  EXPECT_NEAR(page_bytes(1, 1) / page_bytes(1, 4), 4, 0.01);
  EXPECT_EQ(page_bytes(1, 1) / page_bytes(3, 1), 2);
}

TEST(Rehearsal, CoversAnyStageAndAStripe) {
  for (const int32_t stage : {0, 1, 2}) {
    EngineOptions options =
        options_for({4, 3, 4, stage == 2 ? SpeculativeAlgorithm::kDspark : SpeculativeAlgorithm::kOff});
    options.rehearse = true;
    options.rehearsal = {.stage = stage, .node_ranks = 2};
    const auto engine = start_engine(options, test::make_gpu_like_backend());
    EXPECT_EQ(generate(*engine, sampled_request(150, 8, 0)).finish, FinishReason::kLength) << stage;
  }
}

TEST(Rehearsal, ALinkAddsItsLatencyAndItsBytes) {
  EXPECT_DOUBLE_EQ(node_link_seconds(195e6, {.link_bits_per_second = 195e9}), 20e-6 + 8e-3);
}

}  // namespace
}  // namespace moat
