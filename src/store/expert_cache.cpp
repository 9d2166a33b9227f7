#include "store/expert_cache.h"

namespace moat {
namespace {

// Counts are halved each time that the average expert has been chosen so often, which for K3 is every 3,584 tokens.
constexpr int64_t kUsesPerHalving = 64;
// Fewer could be chance.
constexpr int64_t kLeastWantedUses = 8;

}  // namespace

ExpertCache::ExpertCache(int32_t keys, int32_t slots) : entries_(keys), slots_(slots) {}

int32_t ExpertCache::use(int32_t key, int32_t rows) {
  join_step(key);
  entries_[key].new_uses += rows;
  return entries_[key].slot;
}

int32_t ExpertCache::admit(int32_t key) {
  join_step(key);
  Entry& entry = entries_[key];
  if (filled_slots_ < slots_) return entry.slot = filled_slots_++;
  if (evictable_.empty()) return kNone;
  const auto [least_uses, victim] = *evictable_.begin();
  if (uses(key) <= least_uses + least_uses / 4) return kNone;
  evictable_.erase(evictable_.begin());
  return entry.slot = std::exchange(entries_[victim].slot, kNone);
}

bool ExpertCache::is_wanted(int32_t key) const {
  return !evictable_.empty() && uses(key) >= 2 * evictable_.begin()->first + kLeastWantedUses;
}

void ExpertCache::forget(int32_t key) {
  join_step(key);
  entries_[key].uses = entries_[key].new_uses = 0;
}

void ExpertCache::end_step() {
  for (const int32_t key : in_step_) {
    Entry& entry = entries_[key];
    uses_since_halving_ += entry.new_uses;
    entry.uses += std::exchange(entry.new_uses, 0);
    entry.is_in_step = false;
    if (entry.slot != kNone) evictable_.emplace(entry.uses, key);
  }
  in_step_.clear();
  if (uses_since_halving_ >= kUsesPerHalving * std::ssize(entries_)) halve_uses();
}

void ExpertCache::join_step(int32_t key) {
  Entry& entry = entries_[key];
  if (std::exchange(entry.is_in_step, true)) return;
  in_step_.push_back(key);
  if (entry.slot != kNone) evictable_.erase({entry.uses, key});
}

void ExpertCache::halve_uses() {
  uses_since_halving_ = 0;
  evictable_.clear();
  for (int32_t key = 0; Entry& entry : entries_) {
    entry.uses /= 2;
    if (entry.slot != kNone) evictable_.emplace(entry.uses, key);
    ++key;
  }
}

}  // namespace moat
