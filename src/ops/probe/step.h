#pragma once

#include "ops/probe/case.h"

namespace moat::probe {

// A random ragged batch, as the step ops see it.
struct StepShape {
  int32_t stepping = 1;
  int32_t max_proposals = 0;
  int32_t prefills = 0;
  int32_t padding = 0;  // sequences, and rows
  bool rehearsed = false;
};

Case assign_pages_case(int32_t count);
Case begin_step_case(const StepShape& shape);
// The budget has this share of the proposals. Confidences tie often, and some are NaN.
Case place_proposals_case(const StepShape& shape, double budget_share);
Case finish_step_case(const StepShape& shape);

}  // namespace moat::probe
