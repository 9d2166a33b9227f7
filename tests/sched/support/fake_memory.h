#pragma once

#include <vector>

#include "sched/config.h"
#include "sched/step_plan.h"

namespace moat::fake {

// What a cache entry or a recurrent state was computed from.
struct Content {
  uint64_t digest = 0;
  int32_t tokens = kNone;
  int64_t spoilt_by = kNone;  // the occupant of a slot whose values became NaN

  Content after(TokenId token) const;
  bool operator==(const Content&) const = default;
};

inline constexpr Content kEmptyContent = {.tokens = 0};

// Pages, the page table and states, by content. It throws if a read finds what does not belong there, or if a slot
// writes to something that a plan in flight has named for another.
class Memory {
 public:
  struct Entry {
    TokenId token = 0;
    Content content;
  };

  explicit Memory(const SchedulerConfig& config);

  void begin_plan(int64_t plan, int64_t oldest_in_flight);
  void occupy(int32_t slot);
  void assign(const PageAssignment& assignment);

  // What the slot's first `tokens` cache entries end in. With `checks_all`, each must follow from the one before.
  Content attend(int32_t slot, int32_t tokens, bool checks_all);
  // The same, unchecked, and without counting as the slot's turn in the plan.
  Content peek(int32_t slot, int32_t tokens) { return entry(slot, tokens - 1, false).content; }
  void write_entry(int32_t slot, int32_t position, TokenId token, const Content& content);
  const Content& read_state(int32_t slot, int32_t state);
  void write_state(int32_t slot, int32_t state, const Content& content);

  // For transfers.
  std::span<Entry> page(int32_t id) { return {&entries_.at(id * kPageTokens), kPageTokens}; }
  Content& state(int32_t id) { return states_.at(id); }
  void check_unused(std::span<const int32_t> pages, int32_t state, int64_t oldest_in_flight) const;

 private:
  struct Use {
    int64_t plan = kNone;
    int32_t slot = kNone;
  };

  Entry& entry(int32_t slot, int32_t position, bool writes);
  void touch(Use& use, int32_t slot, bool writes) const;

  int64_t plan_ = 0;
  int64_t oldest_in_flight_ = 0;
  std::vector<std::vector<int32_t>> page_table_;
  std::vector<Entry> entries_;
  std::vector<Content> states_;
  std::vector<Use> slot_uses_;
  std::vector<Use> page_uses_;
  std::vector<Use> state_uses_;
  std::vector<std::vector<int64_t>> assigned_in_;  // the plan that last set each entry of the page table
};

}  // namespace moat::fake
