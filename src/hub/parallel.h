#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <stop_token>
#include <thread>
#include <vector>

namespace moat::hub {

// Runs `task` for each index below `count`, a few at a time. The first to throw stops the others, and is rethrown.
inline void for_each_file(size_t count, const std::function<void(size_t index, const std::stop_token&)>& task) {
  constexpr size_t kFilesAtOnce = 8;
  std::atomic<size_t> next = 0;
  std::stop_source stop;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < count && !stop.stop_requested(); index = next++)
        task(index, stop.get_token());
    } catch (...) {
      if (stop.request_stop()) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> threads(std::min(count, kFilesAtOnce));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace moat::hub
