#include "kernels/rows.h"
#include "ops/probe/experts.h"
#include "ops/probe/rehearsal.h"
#include "ops/probe/step.h"

namespace moat::bench {

std::vector<BenchRow> small_op_rows() {
  std::vector<BenchRow> rows;
  for (const int32_t count : {1, 8, 32, 128, 192, 1024, kPrefillRows}) {
    const double target = count == 1 ? 3 : 0;
    for (const int32_t blocks : {0, 1, 4, 8}) rows.push_back({probe::residual_case({count, kHidden, blocks}), target});
    rows.push_back({probe::route_case({.rows = count, .experts = 896, .chosen = 16}), target});
  }
  for (const int32_t count : {1, kPrefillRows}) {
    rows.push_back({probe::gather_rows_case(count, kHidden)});
    rows.push_back({probe::rms_norm_case({count, 3584})});
    rows.push_back({probe::glu_case(count, 768, probe::kSitu)});
  }
  rows.push_back({probe::begin_step_case({.stepping = 128})});
  rows.push_back({probe::finish_step_case({.stepping = 128, .max_proposals = 7})});
  rows.push_back({probe::fill_random_case(FillType::kByte, 1 << 26)});
  return rows;
}

}  // namespace moat::bench
