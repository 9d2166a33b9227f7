#include <gmock/gmock.h>

#include "backend/cpu/backend.h"
#include "engine/expert_tiering.h"
#include "engine/harness.h"
#include "engine/memory_plan.h"
#include "engine/thread_cluster.h"

namespace moat {
namespace {

using test::generate;
using test::sampled_request;
using testing::HasSubstr;

constexpr int32_t kNanoExperts = 80;
constexpr int64_t kNanoExpertBytes = 26112;

// A tenth of the experts in the fastest tier, and beside a GPU half in RAM.
EngineOptions with_tiers(EngineOptions options) {
  options.expert_cache_bytes = kNanoExperts / 10 * kNanoExpertBytes / options.tp_size / options.pp_size;
  options.expert_ram_bytes = 5 * *options.expert_cache_bytes;
  return options;
}

Backend make_nano_backend(bool is_gpu) { return is_gpu ? test::make_gpu_like_backend() : make_cpu_backend(1); }

TEST(ExpertTiering, ChangesNoBitOfAReplyColdOrWarm) {
  for (const bool is_gpu : {false, true}) {
    EngineOptions options = test::nano_options();
    options.speculation = {SpeculativeAlgorithm::kDspark, test::kNanoDraftPath, {}, /*trims=*/false};
    const auto whole = start_engine(options, make_nano_backend(is_gpu));
    const auto tiered = start_engine(with_tiers(options), make_nano_backend(is_gpu));
    // A prompt of one page is one chunk, however long steps take.
    for (const Request& request : {sampled_request(60, 20, 1), sampled_request(1, 20, 2), sampled_request(60, 20, 1)}) {
      const Update expected = generate(*whole, request);
      const Update actual = generate(*tiered, request);
      EXPECT_EQ(actual.tokens, expected.tokens);
      EXPECT_EQ(test::mean_gap(actual.scores, expected.scores), 0);
    }

    const ExpertStats stats = tiered->stats().experts;
    EXPECT_EQ((is_gpu ? stats.gpu : stats.ram).held_bytes, 8 * kNanoExpertBytes);
    EXPECT_EQ(stats.gpu.held_bytes + stats.ram.held_bytes + stats.disk.held_bytes, kNanoExperts * kNanoExpertBytes);
    EXPECT_EQ(stats.gpu.hits > 0, is_gpu);
    EXPECT_GT(std::min(stats.ram.hits, stats.disk.hits), 0);
    EXPECT_EQ(whole->stats().experts.ram.hits, 0);
  }
}

TEST(ExpertTiering, EachRankReadsItsOwnSlicesAndLayers) {
  EngineOptions options = test::nano_options();
  options.max_running = 3;
  const auto alone = start_engine(options, make_cpu_backend(1));
  options.tp_size = options.pp_size = 2;
  const test::ThreadedEngine engine(with_tiers(options));
  const std::vector<Request> requests = {sampled_request(1, 12, 1), sampled_request(250, 12, 3)};
  const std::vector<Update> outputs = generate(*engine, requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_LT(test::gap_to_prefill(*alone, requests[i], outputs[i]), test::kRoundingNats) << i;
  }
  EXPECT_GT(engine->stats().experts.disk.hits, 0);
}

TEST(ExpertTiering, ACheckpointThatIsCutShortStopsTheEngineAndIsNamed) {
  const test::ModelCopy model;
  EngineOptions options = with_tiers(test::nano_options());
  options.model_path = model.path();
  const auto engine = start_engine(options, make_cpu_backend(1));
  std::filesystem::resize_file(model.path() / "model-00001-of-000002.safetensors", 100);
  EXPECT_EQ(generate(*engine, sampled_request(40, 4, 1)).finish, FinishReason::kEngineFailed);
  EXPECT_THAT(engine->stats().failure, HasSubstr("model-00001-of-000002.safetensors"));
}

TEST(ExpertTiering, LeavesTheRamThatWasAskedForPrefixes) {
  EngineOptions options;
  EXPECT_GT(ram_for_experts(options, nullptr), 0);
  options.prefix_tiers.ram_bytes = int64_t{1} << 50;
  EXPECT_EQ(ram_for_experts(options, nullptr), 0);
}

DeviceInfo device_with(int64_t bytes, bool is_gpu) {
  return {.name = "a device", .is_gpu = is_gpu, .total_bytes = bytes, .free_bytes = bytes};
}

TEST(ExpertTiering, IsNotUsedForWeightsThatFit) {
  EngineOptions options{.model_path = test::kNanoPath, .expert_cache_bytes = kNanoExperts * kNanoExpertBytes};
  const auto fit = [&] { return fit_capacity(read_deployment(options), options, device_with(3 * kGiB, true), kGiB); };
  EXPECT_FALSE(fit().expert_slots);
  --*options.expert_cache_bytes;
  EXPECT_EQ(fit().expert_slots.value().gpu, kNanoExperts - 1);

  options = {.model_path = test::kNanoPath, .max_context = 1000000, .max_running = 1024};
  EXPECT_THAT(test::input_error_of(fit), HasSubstr("this would fit"));
}

TEST(ExpertTiering, K3NeedsNoFlagOnOneGpuOrOnACpu) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  const EngineOptions options{.model_path = *test::k3_data()};
  const Deployment deployment = read_deployment(options);
  const ExpertSet experts = expert_set(deployment);
  ASSERT_EQ(experts.total(), 92 * 896);
  const auto fit = [&](int64_t bytes, bool is_gpu, int64_t ram_bytes) {
    const Capacity capacity = fit_capacity(deployment, options, device_with(bytes, is_gpu), ram_bytes);
    EXPECT_LE(measure_memory(deployment, capacity).total(), (is_gpu ? 0.94 : 0.8) * bytes);
    EXPECT_GT(capacity.max_context, 131072);
    EXPECT_EQ(capacity.max_prefill_rows, is_gpu ? 8192 : 512);
    return capacity.expert_slots.value();
  };
  const ExpertSlots large_host = fit(139 * kGiB, true, 1800 * kGiB);
  EXPECT_GT(large_host.gpu, 300);
  EXPECT_EQ(large_host.ram, experts.total());
  EXPECT_NEAR(fit(139 * kGiB, true, 500 * kGiB).ram * experts.shape.bytes(), 497.0 * kGiB, 3.0 * kGiB);
  EXPECT_GT(fit(512 * kGiB, false, 0).ram * experts.shape.bytes(), 250 * kGiB);
  EXPECT_THAT(test::input_error_of([&] { fit(79 * kGiB, true, 1800 * kGiB); }), HasSubstr("without experts"));
}

}  // namespace
}  // namespace moat
