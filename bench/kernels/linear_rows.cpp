#include "kernels/rows.h"
#include "ops/probe/dense.h"

namespace moat::bench {

std::vector<BenchRow> linear_rows() {
  std::vector<BenchRow> rows;
  for (const int32_t count : {1, 8}) {
    rows.push_back({probe::linear_case({count, kHidden, 6144}), 23});
    rows.push_back({probe::linear_case({count, 1536, kHidden}), 7.5});
    rows.push_back({probe::linear_case({count, kHidden, 1536}), 7.5});
    rows.push_back({probe::linear_case({count, kHidden, 896}), 5.5});
  }
  rows.push_back({probe::linear_case({kPrefillRows, kHidden, 6144})});
  return rows;
}

}  // namespace moat::bench
