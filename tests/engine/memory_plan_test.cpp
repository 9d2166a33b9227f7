#include "engine/memory_plan.h"

#include <gmock/gmock.h>

#include <regex>

#include "engine/harness.h"
#include "engine/rehearsed_ranks.h"
#include "ops/kda.h"

namespace moat {
namespace {

using testing::AllOf;
using testing::HasSubstr;

DeviceInfo gpu_with(int64_t bytes) {
  return {.name = "a GPU", .is_gpu = true, .total_bytes = bytes, .free_bytes = bytes};
}

TEST(MemoryPlan, ARankOfK3HasItsKnownSizes) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  const Deployment rank{.model = read_kimi_config(*test::k3_data()), .placement = {.shard = {0, 8}}};
  const MemoryUse use = measure_memory(rank, {.slots = 1, .pages = 1, .states = 1});
  EXPECT_NEAR(use.weights, 197.1e9, 0.5e9);
  EXPECT_EQ(use.pages, 27648 * kPageTokens);
  EXPECT_EQ(use.states, 69 * 12 * sizeof(KdaState));
}

TEST(MemoryPlan, ARehearsalOfK3FitsEightyGigabytesButTheWholeModelDoesNot) {
  if (!test::k3_data()) GTEST_SKIP() << test::kNoK3Data;
  const DeviceInfo gpu = gpu_with(79 * kGiB);
  EngineOptions options{.model_path = *test::k3_data()};
  EXPECT_THAT(test::input_error_of([&] { fit_capacity(read_deployment(options), options, gpu); }),
              AllOf(HasSubstr("weights 1.4 TiB"), HasSubstr("no setting fits")));

  options.rehearse = true;
  options.tp_size = 8;
  const Capacity capacity = fit_capacity(read_deployment(options), options, gpu);
  EXPECT_GE(capacity.slots, 128);
  EXPECT_GT(capacity.max_context, 172000);
  EXPECT_EQ(fit_capacity(read_deployment(options), options, gpu_with(139 * kGiB)).max_context, 1048576);
}

TEST(MemoryPlan, DefaultsShrinkToFit) {
  const EngineOptions options{.model_path = test::kNanoPath};
  const Deployment deployment = read_deployment(options);
  for (const int64_t spare : {200 * kMiB, kGiB, 8 * kGiB}) {
    const Capacity capacity = fit_capacity(deployment, options, gpu_with(2 * kGiB + spare));
    EXPECT_LE(measure_memory(deployment, capacity).total(), spare);
    EXPECT_GT(capacity.states, capacity.slots);
    EXPECT_GE(int64_t{capacity.pages} * kPageTokens, capacity.max_context);
  }
}

TEST(MemoryPlan, WhatItSuggestsDoesFit) {
  EngineOptions options{.model_path = test::kNanoPath, .max_context = 1000000, .max_running = 1024};
  const Deployment deployment = read_deployment(options);
  const DeviceInfo gpu = gpu_with(3 * kGiB);
  const std::string message = test::input_error_of([&] { fit_capacity(deployment, options, gpu); });

  std::smatch flags;
  ASSERT_TRUE(std::regex_search(
      message, flags,
      std::regex(R"(--context-length (\d+) --max-running-requests (\d+) --chunked-prefill-size (\d+))")))
      << message;
  options.max_context = std::stoi(flags[1]);
  options.max_running = std::stoi(flags[2]);
  options.max_prefill_rows = std::stoi(flags[3]);
  EXPECT_EQ(fit_capacity(deployment, options, gpu).max_context, options.max_context);
}

TEST(RehearsedRanks, CollectivesTakeThePublishedTimes) {
  EXPECT_DOUBLE_EQ(all_reduce_seconds(100), 3.5e-6);
  EXPECT_DOUBLE_EQ(all_reduce_seconds(kMiB), 13.1e-6);
  EXPECT_DOUBLE_EQ(all_reduce_seconds(128 * kMiB), 562e-6);
  EXPECT_DOUBLE_EQ(all_gather_seconds(kMiB), 8.3e-6);
}

}  // namespace
}  // namespace moat
