#include "cluster/vitals.h"

#include <algorithm>
#include <tuple>

namespace moat::cluster {

void Vitals::record(int32_t rank, const Heartbeat& beat, double now) {
  const Heartbeat& last = ranks_[rank].beat;
  if (!has_open_step() || beat.ended_steps != last.ended_steps || beat.receipts != last.receipts) moved_at_ = now;
  ranks_[rank] = {beat, now};
}

bool Vitals::has_open_step() const {
  const auto queued = [](const Rank& rank) { return rank.beat.queued_steps; };
  const auto ended = [](const Rank& rank) { return rank.beat.ended_steps; };
  return queued(std::ranges::max(ranks_, {}, queued)) > ended(std::ranges::min(ranks_, {}, ended));
}

std::vector<int32_t> Vitals::laggards() const {
  const auto lead = [](const Rank& rank) {
    return std::tuple(rank.beat.is_waiting, rank.beat.ended_steps, rank.beat.queued_steps);
  };
  const auto least = lead(std::ranges::min(ranks_, {}, lead));
  std::vector<int32_t> found;
  for (int32_t rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (lead(ranks_[rank]) == least) found.push_back(rank);
  }
  return found;
}

}  // namespace moat::cluster
