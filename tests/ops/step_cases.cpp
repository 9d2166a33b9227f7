#include "ops/probe/step.h"
#include "ops/probe/stripes.h"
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
  const BatchShape stepping{{{0, 1}, {60, 8}, {64, 1}, {127, 2}, {count * 1000, 16}}};
  BatchShape mixed = stepping;
  mixed.sequences.insert(mixed.sequences.end(), {{0, 70}, {count * 100, 3}});
  for (const Shard stripe : {Shard{0, 2}, Shard{1, 2}, Shard{5, 8}}) {
    cases.push_back(stripe_batch_case({stepping.sequences, 3}, 5, stripe));
    cases.push_back(stripe_batch_case(mixed, 5, stripe));
    cases.push_back(weigh_stripe_case(40, 6, stripe));
  }
  return cases;
}

}  // namespace moat::test
