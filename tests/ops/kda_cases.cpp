#include "ops/probe/kda.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> kda_cases(Scale scale) {
  if (scale == Scale::kTiny) {
    return {
        kda_step_case({1, uniform_batch(1, 5)}),
        kda_step_case({.heads = 2, .batch = {.sequences = {{3, 1}, {70, 4}}, .padding = 2}, .bounded = false}),
        kda_step_case(
            {.heads = 1, .batch = {{{9, 1}, {9, 3}, {9, 2}, {9, 1}, {9, 2}, {9, 1}, {9, 3}}}, .snapshots = true}, 2),
        kda_step_case({1, {.sequences = {{63, kMaxProposals + 1}}, .first_row = 2, .far = true}}, kMaxProposals),
        kda_replay_case({.heads = 1, .sequences = 2, .tokens = 10, .max_proposals = 3}),
        kda_prefill_case({1, uniform_batch(1, 0, 1)}),
        kda_prefill_case({2, {.sequences = {{0, 2}, {64, 1}, {5, 19}}, .first_row = 3}}),
        kda_prefill_case({.heads = 1, .batch = {{{64, 70}, {7, 3}, {0, 5}}}, .snapshots = true}),
        kda_prefill_case({.heads = 1, .batch = {.sequences = {{9, 66}}, .far = true}, .bounded = false}),
        kda_chunking_case(1, {1, 2, 17}),
        kda_prefill_case({.batch = uniform_batch(1, 64, 32), .stress = KdaStress::kFastestDecay}),
        kda_prefill_case({.batch = uniform_batch(1, 64, 32), .bound = -8, .stress = KdaStress::kFastestDecay}),
        kda_prefill_case({.batch = uniform_batch(1, 64, 48), .stress = KdaStress::kRepeatedToken}),
        kda_prefill_case({.heads = 2, .batch = {.sequences = {{0, 16}, {7, 17}}, .padding = 2}, .bound = -3}),
    };
  }
  if (scale == Scale::kMedium) {
    std::vector<Case> cases = {
        kda_step_case({96, uniform_batch(2, 100)}),
        kda_step_case({.heads = 6, .batch = uniform_batch(18, 60, 3), .snapshots = true}, 4),
        kda_step_case({12, {.sequences = {{1, 8}, {2, 1}, {3, 5}}, .padding = 5}}, 7),
        kda_step_case({.heads = 16, .batch = uniform_batch(3, 9), .bounded = false, .snapshots = true}),
        kda_step_case({.heads = 1, .batch = uniform_batch(8, 9, 8), .snapshots = true, .late_entries = true}, 7),
        kda_step_case({.heads = 12, .batch = uniform_batch(12, 9, 3), .snapshots = true, .late_entries = true}, 7),
        kda_step_case({.heads = 12, .batch = {.sequences = {{9, 1}}, .padding = 1}, .snapshots = true}),
        kda_step_case({.heads = 12, .batch = uniform_batch(2, 9, 7), .snapshots = true}, 5),
        kda_replay_case({.heads = 2, .sequences = 5, .tokens = 40, .max_proposals = 7}),
        kda_replay_case({.heads = 1, .sequences = 3, .tokens = 50, .max_proposals = kMaxProposals, .bounded = false}),
        kda_prefill_case({96, uniform_batch(1, 3, 5)}),
        kda_prefill_case({12, uniform_batch(1, 0, 65)}),
        kda_prefill_case(
            {.heads = 2, .batch = {{{0, 200}, {128, 64}, {1, 129}, {64, 128}, {0, 1}}}, .snapshots = true}),
        kda_prefill_case({.heads = 3, .batch = {{{64, 130}, {0, 63}}}, .bounded = false, .snapshots = true}),
        kda_prefill_case({1, uniform_batch(1, 64, 1100)}),
        kda_prefill_case({.heads = 2, .batch = uniform_batch(1, 0, 1000), .stress = KdaStress::kRepeatedToken}),
        kda_prefill_case({.batch = uniform_batch(256, 64, 3), .snapshots = true}),
    };
    for (const int32_t first : {1, 2, 3, 4, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129}) {
      cases.push_back(kda_chunking_case(1, {first, 130 - first}, first % 5 != 0));
    }
    return cases;
  }
  return {
      kda_step_case({12, uniform_batch(1, 1500)}),
      kda_step_case({12, uniform_batch(64, 1500)}),
      kda_step_case({.heads = 12, .batch = uniform_batch(32, 1500, 8), .snapshots = true}, 7),
      kda_replay_case({.heads = 12, .sequences = 16, .tokens = 30, .max_proposals = 7}),
      kda_prefill_case({.heads = 12, .batch = uniform_batch(1, 64, 8192), .snapshots = true}),
      kda_prefill_case({.heads = 12, .batch = {{{0, 1024}, {640, 3000}, {5, 1}, {0, 777}}}, .snapshots = true}),
  };
}

}  // namespace moat::test
