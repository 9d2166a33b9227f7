#include "kernels/rows.h"
#include "ops/probe/gqa.h"
#include "ops/probe/mla.h"

namespace moat::bench {

std::vector<BenchRow> mla_rows() {
  const auto prefill = [](int32_t rows) { return probe::mla_attend_slice_case({.heads = kHeads, .rows = rows}); };
  const auto long_prefill = [](int32_t rows, double target_microseconds) {
    probe::MlaSlicesShape shape{.heads = kHeads, .rows = rows, .watched_rows = 37};
    BenchRow row{probe::mla_attend_slice_case(shape), target_microseconds};
    shape.skips_unwatched = true;
    row.sample = probe::mla_attend_slice_case(shape);
    return row;
  };
  return {{probe::mla_attend_case(probe::uniform_batch(1, 128 * 1024 - 1), kHeads), 50},
          {probe::mla_attend_case(probe::uniform_batch(64, 8 * 1024 - 1), kHeads), 156},
          {probe::mla_attend_case(probe::uniform_batch(1, 1499), kHeads)},
          {probe::mla_attend_case(probe::uniform_batch(1, 128 * 1024 - 8, 8), kHeads)},
          {probe::mla_absorb_case(1, kHeads)},
          {probe::mla_output_case(1, kHeads)},
          {probe::gqa_attend_case({8, 2, 64, probe::uniform_batch(1, 1'000'000, 7)}, false)},
          {probe::mla_attend_slice_case({.heads = kHeads, .context = 32'512, .rows = 256})},
          {prefill(1024)},
          {prefill(kPrefillRows), 530},
          long_prefill(32'768, 6530),
          long_prefill(172'032, 208'000)};
}

}  // namespace moat::bench
