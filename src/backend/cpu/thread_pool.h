#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace moat::cpu {

inline constexpr double kThreadBytesPerSecond = 20e9;
inline constexpr double kThreadFlopsPerSecond = 80e9;

// A rough size of a job, which decides whether other threads are worth calling.
struct Work {
  double bytes = 0;
  double flops = 0;

  double seconds() const { return bytes / kThreadBytesPerSecond + flops / kThreadFlopsPerSecond; }
};

// The caller and some workers. Each starts on its own run of a job's tasks, so
// that it reads memory in order, and then helps with the others'. A job never
// waits for a worker that has not begun a task, so one that has no processor
// holds nothing up. Workers spin briefly between jobs, and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(runs_.size()); }

  // Calls task(0) to task(count - 1), which must not throw, and returns when
  // all are done.
  template <typename Task>
  void for_each(int32_t count, Work work, const Task& task) {
    run(count, work, {&task, [](const void* erased, int32_t index) { (*static_cast<const Task*>(erased))(index); }});
  }

 private:
  struct Job {
    const void* task = nullptr;
    void (*call)(const void* task, int32_t index) = nullptr;
  };

  struct alignas(64) Run {
    std::atomic<int32_t> next = 0;
    int32_t end = 0;
  };

  void run(int32_t count, Work work, Job job);
  void take_tasks(int thread);
  void serve(int thread);
  void await_job_after(uint64_t job_number);
  void stop();

  std::vector<Run> runs_;
  Job job_;
  // From the top: the job's number, whether workers may still join it, and how
  // many are inside.
  alignas(64) std::atomic<uint64_t> state_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace moat::cpu
