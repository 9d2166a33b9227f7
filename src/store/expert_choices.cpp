#include "store/expert_choices.h"

#include <numeric>

namespace moat {

void ExpertChoices::sort(std::span<const int32_t> ids, int32_t chosen, int32_t experts) {
  ids_ = ids;
  next_place_ = 0;
  starts_.assign(experts + 1, 0);
  for (const int32_t id : ids) {
    if (id != kNone) ++starts_[id + 1];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  rows_.resize(starts_.back());
  cursors_ = starts_;
  for (int32_t choice = 0; choice < std::ssize(ids); ++choice) {
    if (ids[choice] != kNone) rows_[cursors_[ids[choice]]++] = choice / chosen;
  }
}

std::span<const int32_t> ExpertChoices::rows_of(int32_t expert) const {
  return std::span(rows_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]);
}

void ExpertChoices::place(int32_t expert) {
  cursors_[expert] = next_place_;
  next_place_ += starts_[expert + 1] - starts_[expert];
}

std::span<const int32_t> ExpertChoices::places() {
  places_.clear();
  for (const int32_t id : ids_) places_.push_back(id == kNone ? kNone : cursors_[id]++);
  return places_;
}

}  // namespace moat
