#include "backend/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>

namespace moat::cpu {
namespace {

constexpr Work kLarge{.bytes = 1e9};

TEST(ThreadPool, RunsEachTaskOnceWithMoreThreadsThanProcessors) {
  ThreadPool pool(static_cast<int>(std::thread::hardware_concurrency()) + 5);
  for (int32_t job = 0; job < 500; ++job) {
    std::vector<int> runs(job % 50);
    pool.for_each(job % 50, job % 3 == 0 ? Work{.bytes = 2e5} : kLarge, [&](int32_t task) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector<int>(job % 50, 1));
  }
}

TEST(ThreadPool, WakesEveryWorkerForALargeJob) {
  ThreadPool pool(4);
  for (int job = 0; job < 3; ++job) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch all_inside(pool.threads());
    pool.for_each(pool.threads(), kLarge, [&](int32_t /*task*/) { all_inside.arrive_and_wait(); });
    EXPECT_TRUE(all_inside.try_wait());
  }
}

TEST(ThreadPool, KeepsASmallJobOnTheCallersThread) {
  ThreadPool pool(4);
  std::vector<std::thread::id> takers(20);
  pool.for_each(20, {.bytes = 1000}, [&](int32_t task) {
    takers[task] = std::this_thread::get_id();
    std::this_thread::yield();
  });
  EXPECT_EQ(takers, std::vector(20, std::this_thread::get_id()));
}

}  // namespace
}  // namespace moat::cpu
