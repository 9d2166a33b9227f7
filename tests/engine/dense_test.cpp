// conformance/ holds Llama's and Qwen3's answers to those of transformers. These hold the engine's ways to one another.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "engine/harness.h"
#include "engine/memory_plan.h"
#include "engine/rank_layout.h"
#include "engine/thread_cluster.h"

namespace moat {
namespace {

using test::gap_to_prefill;
using test::generate;
using test::kRoundingNats;
using test::make_gpu_like_backend;
using test::sampled_request;
using testing::HasSubstr;

template <typename T>
void append_bytes(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// A config of conformance/configs. Dummy weights would not do: they differ by rank, and all but ignore attention.
class DenseFolder {
 public:
  explicit DenseFolder(const std::string& name) {
    test::write_file(folder_.path() / "config.json", test::read_file("conformance/configs/" + name + ".json"));
  }

  EngineOptions options() const {
    EngineOptions options = test::nano_options();
    options.model_path = folder_.path();
    options.max_running = 3;
    return options;
  }

  // The embedding of `poison` is NaN.
  void write_weights(TokenId poison = kNone) const {
    Arenas arenas;
    const RankLayout layout(read_deployment(options()), {.slots = 1}, arenas);
    std::minstd_rand random;
    std::string header = R"({"__metadata__": {})";
    std::string data;
    for (const Parameter& parameter : layout.model->tensors().parameters()) {
      for (const auto& [spec, first_row, first_column] : parameter.parts) {
        const size_t start = data.size();
        const float bound = 3 / std::sqrt(static_cast<float>(spec.cols));
        std::uniform_real_distribution<float> draw(spec.cols == 1 ? 0.5F : -bound, spec.cols == 1 ? 1.5F : bound);
        const int32_t poisoned_row = spec.name == "model.embed_tokens.weight" ? poison : kNone;
        for (int32_t i = 0; i < spec.rows * spec.cols; ++i) {
          append_bytes(data, i / spec.cols == poisoned_row ? NAN : draw(random));
        }
        header += fmt::format(R"(, "{}": {{"dtype": "F32", "shape": [{}, {}], "data_offsets": [{}, {}]}})", spec.name,
                              spec.rows, spec.cols, start, data.size());
      }
    }
    std::string length;
    append_bytes<uint64_t>(length, header.size() + 1);
    test::write_file(folder_.path() / "model.safetensors", length + header + "}" + data);
  }

 private:
  test::TemporaryFolder folder_;
};

struct Way {
  const char* config;
  int32_t tp;
  int32_t pp;
  SpeculativeAlgorithm algorithm;
};

class DenseWays : public testing::TestWithParam<Way> {};

TEST_P(DenseWays, AgreeWithOneRanksPrefill) {
  const DenseFolder folder(GetParam().config);
  folder.write_weights();
  EngineOptions options = folder.options();
  const auto alone = start_engine(options, make_gpu_like_backend());
  options.tp_size = GetParam().tp;
  options.pp_size = GetParam().pp;
  options.speculation = {.algorithm = GetParam().algorithm, .trims = false};
  const bool is_split = options.tp_size * options.pp_size > 1;
  std::optional<test::ThreadedEngine> ranks;
  std::unique_ptr<Generator> single;
  Generator& engine = is_split ? *ranks.emplace(options) : *(single = start_engine(options, make_gpu_like_backend()));

  // They cross page boundaries while decoding.
  std::vector<Request> requests = {sampled_request(1, 40, 1), sampled_request(55, 24, 2), sampled_request(250, 16, 3)};
  // With two tokens to choose from, lookup is often right and often wrong.
  requests[0].biases = {{'a', 100}, {'b', 100}};
  std::vector<Update> outputs = generate(engine, requests);
  outputs.push_back(generate(engine, requests.emplace_back(sampled_request(270, 16, 3))));
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_EQ(outputs[i].tokens.size(), requests[i].max_tokens);
    EXPECT_LT(gap_to_prefill(*alone, requests[i], outputs[i]), kRoundingNats) << i;
  }
  EXPECT_EQ(outputs.back().cached_tokens, 192);
  const SchedulerStats stats = engine.stats().scheduler;
  EXPECT_EQ(stats.total_states, 0);
  if (GetParam().algorithm == SpeculativeAlgorithm::kNgram) {
    EXPECT_GT(stats.accepted_tokens, 0);
    EXPECT_LT(stats.accepted_tokens, stats.proposed_tokens);
  }
}

std::string way_name(const testing::TestParamInfo<Way>& info) {
  return fmt::format("tp{}_pp{}", info.param.tp, info.param.pp);
}

INSTANTIATE_TEST_SUITE_P(Dense, DenseWays,
                         testing::Values(Way{"qwen3-yarn-tiny", 1, 1, SpeculativeAlgorithm::kNgram},
                                         Way{"qwen3-yarn-tiny", 2, 1, SpeculativeAlgorithm::kOff},
                                         Way{"qwen3-tiny", 2, 2, SpeculativeAlgorithm::kOff},
                                         Way{"qwen3-tiny", 1, 3, SpeculativeAlgorithm::kNgram}),
                         way_name);

// Without a recurrent state, pages enter the prefix cache chunk by chunk, before the prompt has ended.
TEST(Dense, NonFiniteValuesFailOneRequestAndAreNeverCached) {
  constexpr TokenId kPoison = 400;
  const DenseFolder folder("qwen3-yarn-tiny");
  folder.write_weights(kPoison);
  EngineOptions options = folder.options();
  options.max_prefill_rows = 70;
  const auto engine = start_engine(options, make_gpu_like_backend());

  const Request healthy = test::text_request(250, 12);
  Request poisoned = healthy;
  poisoned.prompt[100] = kPoison;
  for (const int32_t cached_tokens : {0, 64}) {
    const std::vector<Update> outputs = generate(*engine, {poisoned, healthy, test::text_request(1, 12)});
    EXPECT_EQ(outputs[0].finish, FinishReason::kNonFinite);
    EXPECT_EQ(outputs[0].cached_tokens, cached_tokens);
    EXPECT_LT(gap_to_prefill(*engine, healthy, outputs[1]), kRoundingNats);
    EXPECT_LT(gap_to_prefill(*engine, test::text_request(1, 12), outputs[2]), kRoundingNats);
  }
}

TEST(Dense, PreemptedRequestsResumeWhereTheyWere) {
  const DenseFolder folder("qwen3-yarn-tiny");
  folder.write_weights();
  EngineOptions options = folder.options();
  options.max_context = 1280;
  options.max_cache_tokens = 29 * kPageTokens;  // admits the second however far the first has got, but ends only one
  const auto engine = start_engine(options, make_gpu_like_backend());
  const std::vector<Request> requests = {sampled_request(20, 1200, 1), sampled_request(20, 1200, 2)};
  const std::vector<Update> outputs = generate(*engine, requests);
  EXPECT_GT(engine->stats().scheduler.preemptions, 0);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_LT(gap_to_prefill(*engine, requests[i], outputs[i]), kRoundingNats) << i;
  }
}

TEST(Dense, AnyStageCanBeRehearsed) {
  const DenseFolder folder("qwen3-tiny");
  for (const int32_t stage : {0, 1}) {
    EngineOptions options = folder.options();
    options.tp_size = options.pp_size = 2;
    options.rehearse = true;
    options.rehearsal.stage = stage;
    const auto engine = start_engine(options, make_gpu_like_backend());
    EXPECT_EQ(generate(*engine, sampled_request(70, 4, 0)).finish, FinishReason::kLength) << stage;
  }
}

TEST(Dense, OptionsThatDoNotApplyAreRefusedByName) {
  const DenseFolder folder("llama-tiny");
  const auto error_after = [&](const std::function<void(EngineOptions&)>& change) {
    EngineOptions options = folder.options();
    change(options);
    return test::input_error_of([&] { read_deployment(options); });
  };
  EXPECT_THAT(error_after([](EngineOptions& o) { o.tp_size = 4; }), HasSubstr("these do: 1, 2"));
  EXPECT_THAT(error_after([](EngineOptions& o) { o.tp_size = o.dcp_size = 2; }), HasSubstr("--dcp-size"));
  EXPECT_THAT(error_after([](EngineOptions& o) { o.cache_type = CacheType::kE4m3; }), HasSubstr("--kv-cache-dtype"));
  EXPECT_THAT(
      error_after([](EngineOptions& o) { o.speculation = {SpeculativeAlgorithm::kDspark, test::kNanoDraftPath}; }),
      HasSubstr("NGRAM"));
}

TEST(Dense, ATiedHeadIsHeldOnce) {
  const DenseFolder folder("smollm2-135m-layers");
  constexpr int64_t kLayerValues = 576 * (960 + 576 + 3 * 1536 + 2);
  EXPECT_NEAR(measure_memory(read_deployment(folder.options()), {.slots = 1}).weights,
              2 * (49152 * 576 + 2 * kLayerValues + 576), 1024);
}

TEST(Dense, TheCacheLeavesALargeHostItsMemory) {
  const DecoderConfig qwen3{
      .hidden = 1024, .vocab_size = 151936, .layers = 28, .inner = 3072, .heads = 16, .kv_heads = 8, .head_dim = 128};
  const Deployment deployment{.model = DenseConfig{qwen3, 8192}};
  const Capacity capacity = fit_capacity(deployment, {}, {.total_bytes = 64 * kGiB, .free_bytes = 64 * kGiB});
  EXPECT_EQ(capacity.max_context, 8192);
  EXPECT_NEAR(measure_memory(deployment, capacity).pages, 2 * kGiB, 8 * kMiB);
}

}  // namespace
}  // namespace moat
