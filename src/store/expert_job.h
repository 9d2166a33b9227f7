#pragma once

#include <span>

#include "base/types.h"

namespace moat {

// One expert's part in one layer of a step.
struct ExpertJob {
  int32_t key = 0;
  std::span<const int32_t> rows;       // that chose it
  const std::byte* weights = nullptr;  // wherever they are to be read from
  int32_t node = 0;                    // whose RAM that is
  int64_t uses = 0;                    // lately, which makes it likelier to be kept once it is copied
  bool must_copy = false;
};

inline int32_t count_rows(std::span<const ExpertJob> jobs) {
  size_t rows = 0;
  for (const ExpertJob& job : jobs) rows += job.rows.size();
  return static_cast<int32_t>(rows);
}

}  // namespace moat
