#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace moat {

// The pause in a polling loop. It is nothing at first and then a sleep for a small share of the time already waited, so
// that short waits stay short and ranks that outnumber the cores do not starve each other. It never yields: on a busy
// machine that gives a whole time slice away, whereas a sleeper runs soon after it wakes.
class Backoff {
 public:
  void pause() {
    using namespace std::chrono_literals;
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start_;
    if (waited > 10us) std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 2ms));
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace moat
