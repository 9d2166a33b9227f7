#include "kernels/rows.h"
#include "ops/probe/dense.h"

namespace moat::bench {

std::vector<BenchRow> linear_rows() {
  using probe::linear_case;
  std::vector<BenchRow> rows;
  const auto add = [&](probe::Case subject, double target_microseconds = 0) {
    rows.push_back({std::move(subject), target_microseconds, /*has_blas_peer=*/true});
  };
  for (const int32_t count : {1, 8}) {
    add(linear_case({count, kHidden, 6144}), 23);
    add(linear_case({count, 1536, kHidden}), 7.5);
    add(linear_case({count, kHidden, 1536}), 7.5);
    add(linear_case({count, kHidden, 896}), 5.5);
  }
  for (const int32_t count : {32, 128, 192}) {
    add(linear_case({count, kHidden, 6288}));
    add(linear_case({count, 1536, kHidden}));
  }
  for (const int32_t count : {1, 8, 32, 128, 192}) {
    add(probe::linears_case({{count, kHidden, 896, true}, {count, kHidden, 1536}, {count, kHidden, 448}}));
    add(linear_case({count, 1216, kHidden}));
  }
  add(linear_case({1, kHidden, 20'480, true}));
  add(linear_case({1, 256, 163'840, true, true}));
  rows.push_back({linear_case({kPrefillRows, kHidden, 6144})});
  return rows;
}

}  // namespace moat::bench
