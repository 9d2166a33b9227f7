#include "ops/probe/step.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> step_cases(Scale scale) {
  if (scale == Scale::kFull) return {};
  const int32_t count = scale == Scale::kTiny ? 9 : 300;
  std::vector<Case> cases = {assign_pages_case(count * 5)};
  for (const StepShape& shape : {StepShape{.stepping = count / 9},
                                 {.stepping = 0, .prefills = count / 3},
                                 {.stepping = count, .max_proposals = 3, .prefills = 4},
                                 {.stepping = count, .max_proposals = kMaxProposals, .padding = 3},
                                 {.stepping = count, .max_proposals = 7, .padding = 1, .rehearsed = true}}) {
    cases.push_back(begin_step_case(shape));
    cases.push_back(finish_step_case(shape));
    if (shape.max_proposals == 0 || shape.prefills > 0) continue;
    for (const double share : {0.0, 0.15, 0.6, 1.0}) cases.push_back(place_proposals_case(shape, share));
  }
  return cases;
}

}  // namespace moat::test
