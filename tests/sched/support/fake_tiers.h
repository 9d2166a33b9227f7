#pragma once

#include <deque>

#include "sched/support/fake_memory.h"

namespace moat::fake {

// RAM and a disk, by content. A transfer spoils its targets when it starts and copies only when it ends, so anything
// that touches either side too early reads what does not belong there.
class Tiers {
 public:
  Tiers(const TierConfig& config, Memory& device);

  void start(Transfer transfer, int64_t oldest_plan_in_flight);
  // Ends the one at this place among those in flight, after at most so many parts.
  TransferResult finish(size_t place, int32_t most_parts);
  const std::deque<Transfer>& in_flight() const { return in_flight_; }

 private:
  struct Shelf {
    std::vector<Memory::Entry> entries;
    std::vector<Content> states;
  };

  Shelf* shelf(Route route, bool is_target);
  std::span<Memory::Entry> page(Route route, bool is_target, int32_t id);
  Content& state(Route route, bool is_target, int32_t id);

  int32_t stripes_;
  Memory& device_;
  Shelf ram_;
  Shelf disk_;
  std::deque<Transfer> in_flight_;
};

}  // namespace moat::fake
