#include "ops/probe/rehearsal.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> rehearsal_cases(Scale scale) {
  if (scale == Scale::kFull) return {};
  const int32_t count = scale == Scale::kTiny ? 1003 : 1'000'003;
  const int32_t rows = scale == Scale::kTiny ? 3 : 300;
  return {
      fill_random_case(FillType::kBf16, count), fill_random_case(FillType::kF32, count),
      fill_random_case(FillType::kByte, count), fake_collective_case(rows, 16, 2, false),
      fake_collective_case(rows, 896, 8, true),
  };
}

}  // namespace moat::test
