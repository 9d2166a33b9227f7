// Kernels with planted faults, which the emulator must expose.
#include <gtest/gtest.h>

#include <array>

#include "backend/gpu/cuda/mbarrier.h"
#include "base/error.h"
#include "emulator/machine/backend.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 2 * kWarpSize;
constexpr int kSharedBytes = 256;
using Results = std::array<float, 2 * kThreads>;

Results run(void (*kernel)(float*)) {
  alignas(16) Results results;
  results.fill(1);
  launch(emulator::kGpu, kernel, {.grid = {2}, .block = {kThreads}, .shared_bytes = kSharedBytes}, results.data());
  return results;
}

void expect_failure(std::string_view words, void (*kernel)(float*)) {
  try {
    run(kernel);
    ADD_FAILURE() << "expected: " << words;
  } catch (const InternalError& error) {
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

TEST(Emulator, EachBlockStartsWithPoisonedSharedMemory) {
  const Results seen = run([](float* out) {
    __shared__ float fixed[kThreads];
    begin_kernel();
    out[blockIdx.x] = std::exchange(fixed[threadIdx.x], 0);
    out[2 + blockIdx.x] = std::exchange(dynamic_shared<float>()[threadIdx.x], 0);
  });
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(std::isnan(seen[i])) << i;
}

template <bool kHasBarrier>
void read_other_warp(float* out) {
  __shared__ float values[kThreads];
  begin_kernel();
  values[threadIdx.x] = threadIdx.x;
  if (kHasBarrier) __syncthreads();
  out[blockIdx.x * kThreads + threadIdx.x] = values[threadIdx.x ^ kWarpSize];
}

TEST(Emulator, AMissingBarrierShowsInEitherDirection) {
  EXPECT_EQ(run(read_other_warp<true>)[0], kWarpSize);
  const Results racy = run(read_other_warp<false>);
  EXPECT_TRUE(std::isnan(racy.front()));
  EXPECT_TRUE(std::isnan(racy.back()));
}

TEST(Emulator, ACopyLandsOnlyAtItsWait) {
  const Results seen = run([](float* out) {
    begin_kernel();
    if (threadIdx.x != 0 || blockIdx.x != 0) return;
    float* shared = dynamic_shared<float>();
    cp_async(shared, out);
    cp_async_commit();
    cp_async(shared + 4, out, false);
    cp_async_commit();
    cp_async_wait<1>();
    out[0] = shared[0];
    out[1] = shared[4];
    cp_async_wait<0>();
    out[2] = shared[4];
  });
  EXPECT_EQ(seen[0], 1);
  EXPECT_TRUE(std::isnan(seen[1]));
  EXPECT_EQ(seen[2], 0);
}

TEST(Emulator, ReportsDivergence) {
  expect_failure("different barriers", [](float* /*out*/) {
    if (warp_index() == 0) __syncthreads();
    __syncthreads();
  });
  expect_failure("Deadlock", [](float* /*out*/) {
    if (lane_index() == 0) sync_warp();
    __syncthreads();
  });
  expect_failure("different warp instructions", [](float* /*out*/) {
    if (lane_index() == 0) sync_warp();
    ballot(true);
  });
}

TEST(Emulator, ReportsABarrierInMemoryThatLacksAnArrival) {
  expect_failure("warps wait for one another", [](float* /*out*/) {
    Mbarrier& barrier = *dynamic_shared<Mbarrier>();
    if (threadIdx.x == 0) barrier.init(kThreads + 1);
    __syncthreads();
    barrier.arrive();
    barrier.wait(0);
  });
}

TEST(Emulator, ReportsABlockThatDoesNotWait) {
  expect_failure("without waiting", [](float* /*out*/) {
    if (blockIdx.x == 0) wait_for_previous_kernel();
  });
}

TEST(Emulator, ReportsBadSharedAddresses) {
  expect_failure("wrote past", [](float* /*out*/) {
    begin_kernel();
    dynamic_shared()[kSharedBytes] = {};
  });
  expect_failure("not aligned", [](float* out) { cp_async(dynamic_shared() + 8, out); });
  expect_failure("outside shared memory", [](float* out) {
    uint32_t fragment[4];
    ldmatrix(fragment, out);
  });
}

}  // namespace
}  // namespace moat::gpu
