#include "ops/probe/experts.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> experts_cases(Scale scale) {
  constexpr ExpertFormat kMxfp4 = ExpertFormat::kMxfp4;
  constexpr ExpertFormat kBf16 = ExpertFormat::kBf16;
  constexpr ExpertShape kK3{kMxfp4, 3584, 384};
  if (scale == Scale::kTiny) {
    return {
        route_case({1, 896, 16}),
        route_case({2, 4, 4}),
        route_case({.rows = 6, .experts = 37, .chosen = 3, .renormalize = false, .padding_rows = 2}),
        route_case({2, kMaxExperts, kMaxChosenExperts}),
        route_non_finite_case(896, 16),
        route_non_finite_case(8, 2),
        mix_rows_case(1, 1, 8),
        mix_rows_case(3, 16, 1056),
        experts_case({1, 4, 2, {kMxfp4, 32, 32}}),
        experts_case({1, 8, 4, {kMxfp4, 128, 64}}),
        experts_case({.rows = 5, .experts = 6, .chosen = 3, .expert = {kMxfp4, 96, 160}, .padding_rows = 2}),
        experts_case({.rows = 40, .experts = 7, .chosen = 2, .expert = {kMxfp4, 64, 32}, .skewed = true}),
        experts_case({.rows = 3, .experts = 4, .chosen = 3, .expert = {kMxfp4, 128, 32}, .far = true}),
        experts_case({.rows = 1, .experts = 3, .chosen = 2, .expert = {kMxfp4, 64, 64}, .scale_shift = 50}),
        experts_case({.rows = 9, .experts = 3, .chosen = 2, .expert = {kMxfp4, 64, 64}, .scale_shift = -50}),
        experts_case({.rows = 2, .experts = 5, .chosen = 3, .expert = {kMxfp4, 64, 480}, .padding_rows = 1}),
        experts_case({1, 2, 1, {kMxfp4, 3744, 32}}),
        experts_case({4, 20, 1, {kMxfp4, 288, 96}}),
        experts_case({.rows = 36, .experts = 4, .chosen = 2, .expert = {kMxfp4, 160, 32}, .skewed = true}),
        experts_case({.rows = 70, .experts = 3, .chosen = 2, .expert = {kMxfp4, 64, 64}, .skewed = true}),
        experts_case({.rows = 11, .experts = 3, .chosen = 2, .expert = {kMxfp4, 832, 192}, .padding_rows = 1}),
        experts_case({2, 4, 2, {kBf16, 96, 32}, kSilu}),
        experts_case(
            {.rows = 21, .experts = 5, .chosen = 2, .expert = {kBf16, 64, 64}, .skewed = true, .padding_rows = 1}),
    };
  }
  if (scale == Scale::kMedium) {
    return {
        route_case({.rows = 300, .experts = 896, .chosen = 16, .padding_rows = 9}),
        experts_case({1, 5, 3, kK3}),
        experts_case({.rows = 8, .experts = 896, .chosen = 16, .expert = {kMxfp4, 128, 64}, .padding_rows = 1}),
        experts_case({.rows = 33, .experts = 40, .chosen = 4, .expert = {kMxfp4, 256, 128}, .activation = kSilu}),
        experts_case({.rows = 300, .experts = 33, .chosen = 3, .expert = {kMxfp4, 128, 96}, .skewed = true}),
        experts_case({.rows = 30, .experts = 2, .chosen = 1, .expert = {kMxfp4, 1120, 96}}),
        experts_case({2100, 3, 2, {kMxfp4, 64, 32}}),
        experts_case({2, 40, kMaxChosenExperts, {kMxfp4, 128, 64}}),
        experts_case({.rows = 9, .experts = kMaxExperts, .chosen = kMaxChosenExperts, .expert = {kMxfp4, 64, 64}}),
        experts_case({.rows = 400, .experts = 12, .chosen = 3, .expert = {kMxfp4, 320, 192}, .skewed = true}),
        experts_case({.rows = 560, .experts = 8, .chosen = 2, .expert = {kMxfp4, 128, 64}, .padding_rows = 30}),
        experts_case({.rows = 230, .experts = 24, .chosen = 3, .expert = {kMxfp4, 640, 384}, .skewed = true}),
        experts_case({3, 6, 2, {kBf16, 2304, 128}, kSilu}),
        experts_case({.rows = 150, .experts = 9, .chosen = 2, .expert = {kBf16, 256, 96}, .skewed = true}),
    };
  }
  return {
      route_case({8192, 896, 16}),
      experts_case({1, 896, 16, kK3}),
      experts_case({.rows = 8, .experts = 896, .chosen = 16, .expert = kK3, .padding_rows = 1}),
      experts_case({64, 896, 16, kK3}),
      experts_case({.rows = 700, .experts = 896, .chosen = 16, .expert = kK3, .skewed = true}),
      experts_case({8192, 896, 16, kK3}),
  };
}

}  // namespace moat::test
