#pragma once

#include <cstdint>
#include <vector>

namespace moat::cluster {

// What a rank says of itself, several times a second.
struct Heartbeat {
  int64_t queued_steps = 0;
  int64_t ended_steps = 0;
  int64_t receipts = 0;  // of messages that it waited for
  bool is_waiting = false;
};

// What the ranks' heartbeats show. Times are in seconds, from any start.
class Vitals {
 public:
  explicit Vitals(int32_t ranks) : ranks_(ranks) {}

  void record(int32_t rank, const Heartbeat& beat, double now);

  double seconds_silent(int32_t rank, double now) const { return now - ranks_[rank].heard_at; }
  // For how long some rank has had a step to end, while none ended one or got a message.
  double seconds_stuck(double now) const { return now - moved_at_; }
  // The ranks that the others seem to wait for. On GPUs, where every rank waits alike, that may be all.
  std::vector<int32_t> laggards() const;

 private:
  struct Rank {
    Heartbeat beat;
    double heard_at = 0;
  };

  bool has_open_step() const;

  std::vector<Rank> ranks_;
  double moved_at_ = 0;
};

}  // namespace moat::cluster
