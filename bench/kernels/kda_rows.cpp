#include "kernels/rows.h"
#include "ops/probe/kda.h"

namespace moat::bench {

std::vector<BenchRow> kda_rows() {
  using probe::uniform_batch;
  const auto decode = [](int32_t sequences) { return probe::kda_step_case({kHeads, uniform_batch(sequences, 1500)}); };
  const auto verify = [](int32_t sequences, int32_t replay_rows) {
    return probe::kda_step_case({kHeads, uniform_batch(sequences, 1500, 8)}, replay_rows);
  };
  const auto prefill = [](int32_t sequences, int32_t rows, bool bounded = true) {
    return probe::kda_prefill_case({kHeads, uniform_batch(sequences, 0, rows), bounded});
  };
  return {{decode(1), 5.5},
          {decode(8)},
          {decode(32)},
          {decode(64), 30},
          {decode(256)},
          {verify(1, 3)},
          {verify(1, 7)},
          {verify(64, 7)},
          {verify(256, 7)},
          {prefill(1, kPrefillRows), 400},
          {prefill(1, 1024), 50},
          {prefill(4, 2048)},
          {prefill(8, 1024)},
          {prefill(256, 32)},
          {prefill(1, 1024, /*bounded=*/false)}};
}

}  // namespace moat::bench
