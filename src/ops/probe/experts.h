#pragma once

#include "ops/probe/dense.h"

namespace moat::probe {

// Logits and biases lie on a coarse grid, so that ties are many and exact.
struct RouteShape {
  int32_t rows = 1;
  int32_t experts = 0;
  int32_t chosen = 0;
  bool renormalize = true;
  int32_t padding_rows = 0;  // of `rows`
};
Case route_case(const RouteShape& shape);
// Rows of which some or all logits are NaN or infinite.
Case route_non_finite_case(int32_t experts, int32_t chosen);

struct ExpertsShape {
  int32_t rows = 1;
  int32_t experts = 0;
  int32_t chosen = 0;
  ExpertShape expert;
  Activation activation = kSitu;
  bool skewed = false;       // every row takes the last expert, most take the same few, and some ids are kNone
  int32_t padding_rows = 0;  // of `rows`
  bool far = false;          // half of the experts lie over 4 GiB from the rest
  int32_t scale_shift = 0;   // added to the exponents of MXFP4 gate and up, taken from down's, and made up elsewhere
  int32_t distinct = 29;     // further experts are copies of these, at addresses of their own
};
// Packs the experts while it sets up.
Case experts_case(const ExpertsShape& shape);

// Some ids are kNone, and their weights NaN.
Case mix_rows_case(int32_t rows, int32_t chosen, int32_t width);

}  // namespace moat::probe
