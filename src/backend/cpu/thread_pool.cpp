#include "backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>

#include "base/error.h"

namespace moat::cpu {
namespace {

constexpr uint64_t kOpen = uint64_t{1} << 16;
constexpr uint64_t kInside = kOpen - 1;
constexpr uint64_t kOneJob = kOpen << 1;

// Below these, a job is done sooner alone than by calling workers that spin, or
// that sleep.
constexpr double kWorthSharingSeconds = 4e-6;
constexpr double kWorthWakingSeconds = 60e-6;

// Longer than the gaps between the ops of a step.
constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr int kPausesBetweenYields = 64;

// Yielding lets a thread with real work have the processor, if there are too
// few.
template <typename Condition>
bool spin_until(const Condition& condition) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < kPausesBetweenYields; ++i) {
      if (condition()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < end);
  return condition();
}

}  // namespace

ThreadPool::ThreadPool(int threads) : runs_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    throw InputError("cannot start {} threads ({}): ask for fewer", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  state_ += kOneJob;
  {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int32_t count, Work work, Job job) {
  const bool all_sleep = sleepers_.load(std::memory_order_relaxed) == threads() - 1;
  if (count <= 1 || workers_.empty() || work.seconds() < (all_sleep ? kWorthWakingSeconds : kWorthSharingSeconds)) {
    for (int32_t index = 0; index < count; ++index) job.call(job.task, index);
    return;
  }

  job_ = job;
  for (int thread = 0; thread < threads(); ++thread) {
    runs_[thread].next.store(static_cast<int32_t>(int64_t{count} * thread / threads()), std::memory_order_relaxed);
    runs_[thread].end = static_cast<int32_t>(int64_t{count} * (thread + 1) / threads());
  }
  state_ += kOneJob + kOpen;
  if (sleepers_ > 0 && work.seconds() >= kWorthWakingSeconds) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  take_tasks(0);
  state_ -= kOpen;
  while (!spin_until([&] { return (state_ & kInside) == 0; })) std::this_thread::sleep_for(kSpinTime / 8);
}

void ThreadPool::take_tasks(int thread) {
  for (int i = 0; i < threads(); ++i) {
    Run& run = runs_[(thread + i) % threads()];
    while (run.next.load(std::memory_order_relaxed) < run.end) {
      const int32_t index = run.next.fetch_add(1, std::memory_order_relaxed);
      if (index < run.end) job_.call(job_.task, index);
    }
  }
}

void ThreadPool::await_job_after(uint64_t job_number) {
  const auto has_come = [&] { return state_ / kOneJob != job_number; };
  if (spin_until(has_come)) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, has_come);
  --sleepers_;
}

void ThreadPool::serve(int thread) {
  for (uint64_t job_number = 0;;) {
    await_job_after(job_number);
    uint64_t state = state_;
    if (stopping_) return;
    while ((state & kOpen) != 0) {
      if (!state_.compare_exchange_weak(state, state + 1)) continue;
      take_tasks(thread);
      --state_;
      break;
    }
    job_number = state / kOneJob;
  }
}

}  // namespace moat::cpu
