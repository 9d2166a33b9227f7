#pragma once

#include <vector>

#include "ops/probe/case.h"

namespace moat::probe {

enum class LogitKind {
  kSmooth,     // a bell with a few leaders, like a model's
  kTied,       // a few distinct values, both zeros and minus infinity among them; and rows of one value
  kNonFinite,  // rows take turns: one NaN, all NaN, all minus infinity, only one finite, and smooth
};

struct SamplingShape {
  int32_t rows = 1;
  int32_t vocabulary = 0;
  // Rows take turns, each with its own seed. If there are none, with a list that has every filter.
  std::vector<Sampler> samplers;
  LogitKind logits = LogitKind::kSmooth;
  int32_t padding_rows = 0;  // of `rows`
};

// Sets its own penalties and biases, on sequences with proposals.
Case adjust_logits_case(const SamplingShape& shape);
Case mask_logits_case(const SamplingShape& shape);
Case find_cutoffs_case(const SamplingShape& shape);
// If `filtered`, the set-up finds cutoffs.
Case draw_case(const SamplingShape& shape, bool filtered);
Case score_case(const SamplingShape& shape);

}  // namespace moat::probe
