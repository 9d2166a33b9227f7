#include "ops/probe/stripes.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {

Case stripe_batch_case(const BatchShape& shape, int32_t stepping, Shard stripe) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Batch batch(fixture, shape, kGiB);
    const auto count = static_cast<int32_t>(batch.sequences.size());
    const auto rows = static_cast<int32_t>(batch.rows.size());
    const bool has_chunks = stepping < std::ssize(shape.sequences);
    const int32_t stepping_rows = has_chunks ? batch.sequences[stepping].first_row : rows;
    const PageTable pages = batch.upload_page_table(fixture);
    const StripeBatchArgs args{
        .stripe = stripe,
        .sequences = fixture.upload(batch.sequences),
        .sequence_count = count,
        .stepping = has_chunks ? stepping : count,
        .rows = fixture.upload(batch.rows),
        .row_count = rows,
        .stepping_rows = stepping_rows,
        .page_table = pages,
        .zero_page = 1 << 20,
        .spill_page = 1 << 21,
        .local_rows = fixture.watch_structs("rows", fixture.poisoned<Row>(rows + 1), rows + 1),
        .local_pages = fixture.output<int32_t>("pages", pages.rows, pages.cols),
        .row_sequences = fixture.watch_structs("sequences", fixture.poisoned<Sequence>(rows + 1), rows + 1),
        .holders = fixture.watch_structs("holders", fixture.poisoned<uint32_t>(rows + 1), rows + 1)};
    return [args](Ops& ops) { ops.stripe_batch(args); };
  };
  return {
      .name = fmt::format("stripe_batch/{}_{}stepping_rank{}of{}", shape.name(), stepping, stripe.rank, stripe.count),
      .set_up = set_up};
}

Case weigh_stripe_case(int32_t rows, int32_t heads, Shard stripe) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    const int32_t part = round_up(heads, 4);
    std::vector<uint32_t> holders(rows);
    std::vector<float> log_sum_exps;
    for (int32_t row = 0; row < rows; ++row) {
      holders[row] = ~static_cast<uint32_t>(row);
      const float spread = row % 3 == 0 ? 200 : 2;
      for (int32_t column = 0; column < stripe.count * part; ++column) {
        log_sum_exps.push_back((holders[row] >> column / part & 1U) != 0 ? fixture.uniform({-spread, spread}) : kNan);
      }
    }
    const WeighStripeArgs args{stripe, fixture.upload(holders),
                               fixture.upload_matrix(log_sum_exps, stripe.count * part),
                               fixture.watch_with_margins("latent", fixture.input(rows, heads * kMlaLatentDim),
                                                          {.absolute = 1e-9F, .relative = 0x1p-7F})};
    return [args](Ops& ops) { ops.weigh_stripe(args); };
  };
  return {.name = fmt::format("weigh_stripe/{}rows_{}heads_rank{}of{}", rows, heads, stripe.rank, stripe.count),
          .set_up = set_up};
}

}  // namespace moat::probe
