#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace moat {

// Threads that start tasks in the order given. Destroying them waits for the tasks that have started, and drops the
// rest.
class TaskThreads {
 public:
  explicit TaskThreads(int count);

  // The task is told which thread it is on. What it throws comes out of the future.
  std::future<void> post(std::function<void(int thread)> task);

 private:
  void serve(int thread, const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::packaged_task<void(int)>> tasks_;
  std::vector<std::jthread> threads_;
};

// Waits for them all, and only then throws what the first to have failed did.
void finish_all(std::vector<std::future<void>>& tasks);

}  // namespace moat
