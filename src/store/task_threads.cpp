#include "store/task_threads.h"

#include <utility>

namespace moat {

TaskThreads::TaskThreads(int count) {
  threads_.reserve(count);
  for (int thread = 0; thread < count; ++thread) {
    threads_.emplace_back([this, thread](const std::stop_token& stop) { serve(thread, stop); });
  }
}

std::future<void> TaskThreads::post(std::function<void(int thread)> task) {
  std::unique_lock lock(mutex_);
  std::future<void> done = tasks_.emplace_back(std::move(task)).get_future();
  lock.unlock();
  posted_.notify_one();
  return done;
}

void TaskThreads::serve(int thread, const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [&] { return !tasks_.empty(); });
    if (stop.stop_requested()) return;
    std::packaged_task<void(int)> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(thread);
  }
}

void finish_all(std::vector<std::future<void>>& tasks) {
  for (const std::future<void>& task : tasks) task.wait();
  for (std::future<void>& task : std::exchange(tasks, {})) task.get();
}

}  // namespace moat
