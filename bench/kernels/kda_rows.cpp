#include "kernels/rows.h"
#include "ops/probe/kda.h"

namespace moat::bench {

std::vector<BenchRow> kda_rows() {
  return {{probe::kda_step_case({kHeads, probe::uniform_batch(1, 1500)}), 5.5},
          {probe::kda_step_case({kHeads, probe::uniform_batch(64, 1500)}), 30},
          {probe::kda_prefill_case({kHeads, probe::uniform_batch(1, 0, kPrefillRows)}), 400}};
}

}  // namespace moat::bench
