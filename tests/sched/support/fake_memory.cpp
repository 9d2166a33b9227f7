#include "sched/support/fake_memory.h"

#include <algorithm>

#include "base/error.h"
#include "sched/support/fake_model.h"

namespace moat::fake {

Content Content::after(TokenId token) const { return {take_in(digest, token), tokens + 1, spoilt_by}; }

Memory::Memory(const SchedulerConfig& config)
    : page_table_(config.slots, std::vector(page_table_columns(config.max_context), kNone)),
      entries_(config.pages * kPageTokens),
      states_(config.states),
      slot_uses_(config.slots),
      page_uses_(config.pages),
      state_uses_(config.states),
      assigned_in_(config.slots, std::vector<int64_t>(page_table_columns(config.max_context), kNone)) {}

void Memory::begin_plan(int64_t plan, int64_t oldest_in_flight) {
  plan_ = plan;
  oldest_in_flight_ = oldest_in_flight;
}

void Memory::occupy(int32_t slot) {
  ensure(slot_uses_.at(slot).plan < oldest_in_flight_, "slot {} is taken over while in flight", slot);
  std::ranges::fill(page_table_[slot], kNone);
}

void Memory::assign(const PageAssignment& assignment) {
  const auto [slot, index, page] = assignment;
  ensure(std::exchange(assigned_in_.at(slot).at(index), plan_) != plan_, "a plan sets one page table entry twice");
  page_table_[slot][index] = page;
}

Content Memory::attend(int32_t slot, int32_t tokens, bool checks_all) {
  ensure(std::exchange(slot_uses_.at(slot).plan, plan_) != plan_, "slot {} is in a plan twice", slot);
  if (!checks_all && tokens > 0) return peek(slot, tokens);
  Content expected = kEmptyContent;
  for (int32_t position = 0; position < tokens; ++position) {
    const auto& [token, content] = entry(slot, position, false);
    expected = expected.after(token);
    if (expected.spoilt_by == kNone) expected.spoilt_by = content.spoilt_by;
    ensure(content == expected, "slot {} reads a foreign entry at {}", slot, position);
  }
  return expected;
}

void Memory::write_entry(int32_t slot, int32_t position, TokenId token, const Content& content) {
  entry(slot, position, true) = {token, content};
}

const Content& Memory::read_state(int32_t slot, int32_t state) {
  touch(state_uses_.at(state), slot, false);
  return states_[state];
}

void Memory::write_state(int32_t slot, int32_t state, const Content& content) {
  touch(state_uses_.at(state), slot, true);
  states_[state] = content;
}

void Memory::check_unused(std::span<const int32_t> pages, int32_t state, int64_t oldest_in_flight) const {
  const auto is_named = [&](int32_t page) { return page_uses_.at(page).plan >= oldest_in_flight; };
  ensure(std::ranges::none_of(pages, is_named) && (state == kNone || state_uses_.at(state).plan < oldest_in_flight),
         "a transfer overwrites what a plan in flight names");
}

Memory::Entry& Memory::entry(int32_t slot, int32_t position, bool writes) {
  const int32_t page = page_table_[slot].at(position / kPageTokens);
  ensure(page != kNone, "slot {} has no page for position {}", slot, position);
  touch(page_uses_.at(page), slot, writes);
  return entries_[page * kPageTokens + position % kPageTokens];
}

void Memory::touch(Use& use, int32_t slot, bool writes) const {
  ensure(!writes || use.slot == slot || use.plan < oldest_in_flight_,
         "slot {} overwrites what a plan in flight names for slot {}", slot, use.slot);
  use = {plan_, slot};
}

}  // namespace moat::fake
