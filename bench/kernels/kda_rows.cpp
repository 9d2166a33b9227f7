#include "kernels/rows.h"
#include "ops/probe/dense.h"
#include "ops/probe/kda.h"

namespace moat::bench {
namespace {

// A step alone is quicker than in a model, where it shares SMs and memory with the weights of the products on either
// side. What it adds there is a row with it, less the row without.
probe::Case between_products(int32_t rows, std::optional<probe::Case> step = {}) {
  constexpr int32_t kProjections = 6288;
  std::vector parts = {probe::linear_case({rows, kHidden, kProjections}),
                       probe::linear_case({rows, kHeads * kKdaDim, kHidden})};
  if (step) parts.insert(parts.begin() + 1, *step);
  probe::Case layer{.name = "kda_layer/" + (step ? step->name : std::to_string(rows) + "rows_products_alone")};
  for (const probe::Case& part : parts) {
    layer.bytes += part.bytes;
    layer.flops += part.flops;
  }
  layer.set_up = [parts](probe::Fixture& fixture) -> probe::Run {
    std::vector<probe::Run> runs;
    runs.reserve(parts.size());
    for (const probe::Case& part : parts) runs.push_back(part.set_up(fixture));
    return [runs](Ops& ops) {
      for (const probe::Run& run : runs) run(ops);
    };
  };
  return layer;
}

}  // namespace

std::vector<BenchRow> kda_rows() {
  using probe::uniform_batch;
  const auto decode = [](int32_t sequences) { return probe::kda_step_case({kHeads, uniform_batch(sequences, 1500)}); };
  const auto verify = [](int32_t sequences, int32_t replay_rows) {
    return probe::kda_step_case({kHeads, uniform_batch(sequences, 1500, 8)}, replay_rows);
  };
  // As a graph of so many rows runs it, with room for a sequence on each.
  const auto padded_verify = [](int32_t sequences) {
    probe::BatchShape batch = uniform_batch(sequences, 1500, 8);
    batch.padding = 7 * sequences;
    return probe::kda_step_case({kHeads, batch}, 7);
  };
  const auto prefill = [](int32_t sequences, int32_t rows, bool bounded = true) {
    return probe::kda_prefill_case({kHeads, uniform_batch(sequences, 0, rows), bounded});
  };
  return {{decode(1), 5.5},
          {decode(8)},
          {decode(32)},
          {decode(64), 30},
          {decode(128)},
          {decode(256)},
          {verify(1, 3)},
          {verify(1, 7)},
          {verify(24, 7)},
          {padded_verify(24)},
          {verify(64, 7)},
          {verify(256, 7)},
          {between_products(8)},
          {between_products(1, decode(1))},
          {between_products(8, verify(1, 7))},
          {between_products(192)},
          {between_products(192, padded_verify(24))},
          {prefill(1, kPrefillRows), 400},
          {prefill(1, 1024), 50},
          {prefill(4, 2048)},
          {prefill(8, 1024)},
          {prefill(256, 32)},
          {prefill(1, 1024, /*bounded=*/false)}};
}

}  // namespace moat::bench
