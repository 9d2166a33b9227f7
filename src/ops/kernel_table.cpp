#include "ops/kernel_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace moat {

std::vector<KernelQuestion> KernelTable::overhear(const std::function<void()>& work) {
  std::vector<KernelQuestion> questions;
  heard_ = &questions;
  try {
    work();
  } catch (...) {
    heard_ = nullptr;
    throw;
  }
  heard_ = nullptr;
  return questions;
}

size_t KernelTable::answer(KernelQuestion& question) const {
  const std::vector<std::string_view>& names = question.candidates;
  ensure(!names.empty(), "no kernel takes these arguments of {}", question.shape.op);
  if (std::ranges::count(names, question.built_in) == 0) question.built_in = names.front();
  if (heard_ != nullptr) heard_->push_back(question);

  const KernelShape& shape = question.shape;
  const auto entry = entries_.lower_bound(shape);
  if (entry != entries_.end() && entry->first.op == shape.op && entry->first.widths == shape.widths) {
    if (const auto found = std::ranges::find(names, entry->second); found != names.end()) return found - names.begin();
    // For fewer rows than its own, an entry's kernel may rightly be no candidate.
    if (entry->first.rows == shape.rows && warned_.insert(shape).second) {
      log::warning("The tuning file names '{}' for {} rows of {}, which this build cannot use; run `moat tune` again",
                   entry->second, shape.rows, shape.op);
    }
  }
  return std::ranges::find(names, question.built_in) - names.begin();
}

}  // namespace moat
