#include "sched/support/fake_tiers.h"

#include <algorithm>

#include "base/error.h"

namespace moat::fake {

Tiers::Tiers(const TierConfig& config, Memory& device)
    : stripes_(config.stripes),
      device_(device),
      ram_{std::vector<Memory::Entry>(config.ram.pages * kPageTokens), std::vector<Content>(config.ram.states)},
      disk_{std::vector<Memory::Entry>(config.disk.pages * kPageTokens), std::vector<Content>(config.disk.states)} {}

void Tiers::start(Transfer transfer, int64_t oldest_plan_in_flight) {
  if (transfer.route == Route::kRamToDevice) {
    device_.check_unused(transfer.target_pages, transfer.target_state, oldest_plan_in_flight);
  }
  ensure(transfer.source_pages.size() == transfer.target_pages.size(), "a transfer's sides differ in length");
  for (size_t i = 0; i < transfer.target_pages.size(); ++i) {
    ensure(transfer.source_pages[i] % stripes_ == transfer.target_pages[i] % stripes_, "a page changes its rank");
    std::ranges::fill(page(transfer.route, true, transfer.target_pages[i]), Memory::Entry{});
  }
  if (transfer.target_state != kNone) state(transfer.route, true, transfer.target_state) = {};
  in_flight_.push_back(std::move(transfer));
}

TransferResult Tiers::finish(size_t place, int32_t most_parts) {
  const Transfer transfer = std::move(in_flight_.at(place));
  in_flight_.erase(in_flight_.begin() + static_cast<int64_t>(place));
  const Route route = transfer.route;
  const int32_t parts = std::min(most_parts, transfer.parts());
  for (int32_t i = 0; i < parts; ++i) {
    if (i == std::ssize(transfer.source_pages)) {
      state(route, true, transfer.target_state) = state(route, false, transfer.source_state);
    } else {
      std::ranges::copy(page(route, false, transfer.source_pages[i]),
                        page(route, true, transfer.target_pages[i]).begin());
    }
  }
  return {transfer.id, parts};
}

Tiers::Shelf* Tiers::shelf(Route route, bool is_target) {
  if (route == (is_target ? Route::kRamToDevice : Route::kDeviceToRam)) return nullptr;
  return route == (is_target ? Route::kRamToDisk : Route::kDiskToRam) ? &disk_ : &ram_;
}

std::span<Memory::Entry> Tiers::page(Route route, bool is_target, int32_t id) {
  Shelf* lower = shelf(route, is_target);
  return lower == nullptr ? device_.page(id) : std::span(&lower->entries.at(id * kPageTokens), kPageTokens);
}

Content& Tiers::state(Route route, bool is_target, int32_t id) {
  Shelf* lower = shelf(route, is_target);
  return lower == nullptr ? device_.state(id) : lower->states.at(id);
}

}  // namespace moat::fake
