#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <span>

#include "engine/generator.h"

namespace moat {

// The unfinished requests, as other threads may see them. A step costs it nothing for those that wait.
class RequestLedger {
 public:
  void add(RequestId id, const Request& request);
  void erase(RequestId id);
  // Any that ran before and is not among these has been preempted.
  void note_running(std::span<const RunProgress> runs);
  // Sets the update's queue time, and erases a request that it finishes.
  void note_update(Update& update);

  std::vector<RequestStatus> list() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    RequestStatus status;
    Clock::time_point submitted;
    std::optional<double> queue_seconds;
    int64_t ran_in_round = kNone;
    RunProgress run;
  };

  mutable std::mutex mutex_;
  std::map<RequestId, Entry> entries_;
  int64_t round_ = 0;
};

}  // namespace moat
