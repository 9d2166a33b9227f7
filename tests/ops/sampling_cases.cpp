#include "ops/probe/sampling.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> sampling_cases(Scale scale) {
  std::vector<SamplingShape> shapes = {{.rows = 64, .vocabulary = 163840}};
  if (scale == Scale::kTiny) {
    shapes = {{.rows = 18, .vocabulary = 261, .padding_rows = 2},
              {.rows = 16, .vocabulary = 70, .logits = LogitKind::kTied},
              {.rows = 10, .vocabulary = 130, .logits = LogitKind::kNonFinite},
              {.rows = 5, .vocabulary = 3},
              // Several slices, and more logits than a GPU lists in shared memory.
              {.rows = 3, .vocabulary = 9001}};
  } else if (scale == Scale::kMedium) {
    shapes = {{.rows = 1, .vocabulary = 163840},
              {.rows = 17, .vocabulary = 20483, .padding_rows = 1},
              {.rows = 200, .vocabulary = 1024},
              {.rows = 48, .vocabulary = 5001, .logits = LogitKind::kTied},
              {.rows = 32, .vocabulary = 70001, .logits = LogitKind::kTied},
              {.rows = 20, .vocabulary = 9000, .logits = LogitKind::kNonFinite}};
  }
  std::vector<Case> cases;
  for (const SamplingShape& shape : shapes) {
    cases.insert(cases.end(), {adjust_logits_case(shape), mask_logits_case(shape), find_cutoffs_case(shape),
                               draw_case(shape, false), draw_case(shape, true), score_case(shape)});
  }
  return cases;
}

}  // namespace moat::test
