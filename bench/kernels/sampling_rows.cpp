#include "kernels/rows.h"
#include "ops/probe/sampling.h"

namespace moat::bench {

std::vector<BenchRow> sampling_rows() {
  const auto cutoffs = [](int32_t rows) {
    return probe::find_cutoffs_case({.rows = rows, .vocabulary = 163'840, .samplers = {{.top_k = 50, .top_p = 0.95F}}});
  };
  return {{cutoffs(8), 30}, {cutoffs(512), 400}};
}

}  // namespace moat::bench
