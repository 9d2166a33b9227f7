#pragma once

#include <span>
#include <vector>

#include "base/types.h"

namespace moat {

// A layer's choices, each a row and one of its experts, by expert. Each choice gets a place in a table of outputs.
class ExpertChoices {
 public:
  // `ids` has `chosen` for each row, and must last until places() has been called.
  void sort(std::span<const int32_t> ids, int32_t chosen, int32_t experts);

  std::span<const int32_t> rows_of(int32_t expert) const;
  // Gives the expert's rows the next places, in order.
  void place(int32_t expert);
  int32_t next_place() const { return next_place_; }
  // Laid out like the ids, with kNone where they have it. Call it once, when every expert has been placed.
  std::span<const int32_t> places();

 private:
  std::span<const int32_t> ids_;
  std::vector<int32_t> starts_;  // in rows_, by expert
  std::vector<int32_t> rows_;
  std::vector<int32_t> cursors_;
  std::vector<int32_t> places_;
  int32_t next_place_ = 0;
};

}  // namespace moat
