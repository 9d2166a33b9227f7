#include "kernels/rows.h"
#include "ops/probe/mla.h"

namespace moat::bench {

std::vector<BenchRow> mla_rows() {
  const auto prefill = [](int32_t rows) { return probe::mla_attend_slice_case({.heads = kHeads, .rows = rows}); };
  return {{probe::mla_attend_case(probe::uniform_batch(1, 128 * 1024 - 1), kHeads), 50},
          {probe::mla_attend_case(probe::uniform_batch(64, 8 * 1024 - 1), kHeads), 156},
          {prefill(kPrefillRows), 530},
          {prefill(32'768), 6530},
          {prefill(172'032), 208'000}};
}

}  // namespace moat::bench
