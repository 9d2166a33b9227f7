#pragma once

#include <chrono>
#include <mutex>
#include <string>

namespace moat::hub {

// A bar on the terminal, or else a line in the log for each tenth. Any thread may add to it.
class Progress {
 public:
  // `done_bytes` were done before, and do not count towards the speed.
  Progress(std::string label, int64_t done_bytes, int64_t total_bytes, bool draws_bar);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void add(int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(Clock::time_point now) const;

  const std::string label_;
  const int64_t first_bytes_;
  const int64_t total_bytes_;
  const bool draws_bar_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  int64_t done_bytes_;
  Clock::time_point shown_ = start_;
};

}  // namespace moat::hub
