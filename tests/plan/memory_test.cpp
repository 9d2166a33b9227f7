#include "plan/memory.h"

#include "plan/setups.h"
#include "plan/weights.h"
#include "support/files.h"

namespace moat::plan {
namespace {

using enum EngineKind;
using testing::HasSubstr;

double weight_bytes(const std::string& model) {
  return static_cast<double>(plan_memory(setup_of(model, "B300", kSglang, 1), {}).use.weights);
}

TEST(PlanMemory, SglangHoldsK3AsPublished) {
  auto setup = setup_of("kimi-k3", "MI355X", kSglang, 8);
  EXPECT_NEAR(gibibytes(plan_memory(setup, {}).use.weights), 190.97, 0.1);
  EXPECT_NEAR(gibibytes(full_context_bytes(setup)), 27.9, 0.05);
  setup.options.cache_type = CacheType::kE4m3;
  EXPECT_NEAR(gibibytes(full_context_bytes(setup)), 14.4, 0.05);
}

TEST(PlanMemory, K3DoesNotFitEightB200s) {
  for (const EngineKind engine : {kSglang, kVllm, kMoat}) {
    const MemoryPlan plan = plan_memory(setup_of("kimi-k3", "B200", engine, 8), {});
    EXPECT_THAT(plan.why_not, HasSubstr("weights"));
    EXPECT_EQ(plan.requests({}), 0);
    EXPECT_TRUE(plan_memory(setup_of("kimi-k3", "B200", engine, 8, 2), {}).fits());
  }
}

TEST(PlanMemory, NarrowExpertSlicesArePaddedUnlessExpertsAreWhole) {
  auto setup = setup_of("kimi-k3", "H200", kVllm, 16);
  EXPECT_NEAR(gibibytes(plan_memory(setup, {}).use.weights), 129.75, 1.5);
  setup.has_expert_parallelism = true;
  EXPECT_NEAR(gibibytes(plan_memory(setup, {}).use.weights), 100.8, 0.2);
}

TEST(PlanMemory, ModelsHaveTheirPublishedSizes) {
  EXPECT_NEAR(weight_bytes("kimi-k3") / 1'559'965'606'912, 1, 0.001);
  EXPECT_NEAR(weight_bytes("kimi-linear") / (2 * 49'122'681'728.0), 1, 0.001);
  EXPECT_NEAR(weight_bytes("Llama-3.1-70B") / (2 * 70.55e9), 1, 0.001);
  EXPECT_NEAR(weight_bytes("zai-org/glm-5.2-fp8") / 744e9, 1, 0.01);
  EXPECT_NEAR(known_model("DeepSeek-V4-Pro").experts.values / 1.6e12, 1, 0.04);
}

TEST(PlanMemory, CachesSplitByStripeOrByKeyHead) {
  auto k3 = setup_of("kimi-k3", "B300", kSglang, 8);
  EXPECT_EQ(cache_bytes_per_token(k3), 27648);
  k3.options.dcp_size = 8;
  EXPECT_EQ(cache_bytes_per_token(k3), 27648 / 8);
  for (const int32_t tp : {8, 16}) EXPECT_EQ(cache_bytes_per_token(setup_of("llama-3-70b", "H100", kVllm, tp)), 40960);
}

TEST(PlanMemory, AllThatIsHeldFitsTheGpu) {
  for (const EngineKind engine : {kSglang, kVllm, kMoat}) {
    for (const int32_t proposals : {0, 7}) {
      auto setup = setup_of("kimi-k3", "H200", engine, 8, 2);
      setup.proposals = proposals;
      const MemoryPlan plan = plan_memory(setup, {});
      EXPECT_GT(plan.requests({}), 32);
      EXPECT_LE(plan.use.total(), setup.gpu.memory_bytes);
      EXPECT_EQ(plan.use.draft_weights > 0, proposals > 0);
    }
  }
}

TEST(PlanMemory, MoatsFiguresAreTheServersOwn) {
  const auto data = test::k3_data();
  if (!data) GTEST_SKIP() << test::kNoK3Data;
  const test::TemporaryFolder draft;
  test::write_file(draft.path() / "config.json", test::read_file(*data / "dspark-config.json"));
  const EngineOptions options{.model_path = *data,
                              .tp_size = 8,
                              .speculation = {.algorithm = SpeculativeAlgorithm::kDspark, .draft_path = draft.path()}};
  auto setup = setup_of("kimi-k3", "B300", kMoat, 8);
  setup.proposals = 7;
  const auto bytes = static_cast<int64_t>(setup.gpu.memory_bytes);
  const Deployment deployment = read_deployment(options);
  const Capacity capacity =
      fit_capacity(deployment, options, {.is_gpu = true, .total_bytes = bytes, .free_bytes = bytes});

  const MemoryPlan plan = plan_memory(setup, {});
  EXPECT_EQ(plan.use.total(), measure_memory(deployment, capacity).total());
  EXPECT_EQ(plan.use.weights, measure_memory(deployment, capacity).weights);
  EXPECT_EQ(plan.cache_tokens, int64_t{capacity.pages} * kPageTokens);
}

TEST(PlanModels, KnownNamesMatchThePublishedConfigs) {
  const auto data = test::k3_data();
  if (!data || !std::filesystem::exists(*data / "../configs")) GTEST_SKIP() << test::kNoK3Data;
  for (const auto& [name, file] : {std::pair{"KIMI-K3", "config.json"},
                                   {"kimi-linear", "../configs/kimi-linear-48b-a3b.json"},
                                   {"deepseek-v4-pro", "../configs/deepseek-v4-pro.json"},
                                   {"GLM-5.2", "../configs/glm-5.2.json"}}) {
    const auto known = setup_of(name, "B300", kSglang, 8);
    auto read = known;
    read.model = find_model(*data / file);
    EXPECT_EQ(plan_memory(read, {}).use.weights, plan_memory(known, {}).use.weights) << name;
    EXPECT_EQ(full_context_bytes(read), full_context_bytes(known)) << name;
    EXPECT_EQ(read.model.draft.has_value(), known.model.draft.has_value()) << name;
  }
}

TEST(PlanModels, WhatCannotBeServedIsRefused) {
  EXPECT_THAT([] { known_model("gpt-9"); }, is_refused_with("Kimi-K3"));
  EXPECT_THAT([] { check_setup(setup_of("glm-5.2", "B300", kMoat, 8)); }, is_refused_with("sglang"));
  EXPECT_THAT([] { check_setup(setup_of("kimi-k3", "B300", kVllm, 5)); }, is_refused_with("96 heads"));
}

TEST(PlanGpus, AFileAddsGpusAndChangesPrices) {
  GpuCatalog gpus;
  gpus.extend("GPU;Price per GPU hour\r\nnvidia h200;$1,75\r\n", "prices.csv");
  EXPECT_EQ(gpus.find("H200").dollars_per_hour, 1.75);
  EXPECT_EQ(gpus.find("NVIDIA H200 SXM").bytes_per_second, 4.8e12);
  gpus.extend("gpu,memory_gib,tb_per_s,bf16_tflops,scale_up_gb_per_s,nic_gbps\nX1,400,10,3000,900,800\n", "new.csv");
  EXPECT_EQ(gpus.find("x1").memory_bytes, 400.0 * kGiB);
  EXPECT_THAT([&] { gpus.extend("gpu,memory_gib\nX2,400\n", "new.csv"); }, is_refused_with("line 2"));
  EXPECT_THAT([&] { gpus.find("H20"); }, is_refused_with("--gpu-file"));
}

}  // namespace
}  // namespace moat::plan
