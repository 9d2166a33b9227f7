#pragma once

#include <set>
#include <utility>
#include <vector>

#include "base/types.h"

namespace moat {

// Which experts a tier's slots hold, as bookkeeping only. It keeps those that the most rows have chosen lately. A
// step's uses count once it has ended: otherwise a long prompt's early layers would push out its later ones.
class ExpertCache {
 public:
  ExpertCache(int32_t keys, int32_t slots);

  // Returns its slot or kNone. An expert that has been used or admitted keeps its slot until the step ends.
  int32_t use(int32_t key, int32_t rows);
  // Gives an absent expert a free slot, or that of one which is clearly less used. Otherwise returns kNone.
  int32_t admit(int32_t key);
  // Whether an absent expert is used so much that fetching it would pay, even if this step is better off without.
  bool is_wanted(int32_t key) const;
  // Makes an expert that this step has used the first to go, as a faster tier now holds it.
  void forget(int32_t key);
  void end_step();
  // While it is frozen it goes on counting, but no expert takes another's slot, and none ranks above another.
  void set_frozen(bool is_frozen) { is_frozen_ = is_frozen; }

  int32_t slot_of(int32_t key) const { return entries_[key].slot; }
  bool is_frozen() const { return is_frozen_; }
  int64_t uses(int32_t key) const { return is_frozen_ ? 0 : entries_[key].uses; }

 private:
  struct Entry {
    int64_t uses = 0;
    int32_t new_uses = 0;
    int32_t slot = kNone;
    bool is_in_step = false;
  };

  void join_step(int32_t key);
  void halve_uses();

  std::vector<Entry> entries_;
  int32_t slots_;
  int32_t filled_slots_ = 0;
  std::set<std::pair<int64_t, int32_t>> evictable_;  // uses and key
  std::vector<int32_t> in_step_;
  int64_t uses_since_halving_ = 0;
  bool is_frozen_ = false;
};

}  // namespace moat
