#include "model/striping.h"

namespace moat {

Striping::Striping(Shard stripe, const Capacity& capacity, Arena& workspace)
    : view_{.stripe = stripe,
            .zero_page = ceil_div(capacity.pages, stripe.count),
            .spill_page = ceil_div(capacity.pages, stripe.count) + 1,
            .local_rows = workspace.array<Row>(capacity.max_rows()),
            .local_pages = workspace.matrix<int32_t>(capacity.slots, 1 + ceil_div(capacity.max_context, kPageTokens)),
            .row_sequences = workspace.array<Sequence>(capacity.max_stepping_rows()),
            .holders = workspace.array<uint32_t>(capacity.max_stepping_rows())} {}

void Striping::begin(const Pass& pass) const {
  const Batch& batch = pass.batch;
  StripeBatchArgs args = view_;
  args.sequences = batch.stepping.entries;
  args.sequence_count = batch.stepping.count + static_cast<int32_t>(batch.chunks.size());
  args.stepping = batch.stepping.count;
  args.rows = batch.rows;
  args.row_count = batch.row_count;
  args.stepping_rows = batch.stepping_rows;
  args.page_table = batch.page_table;
  pass.ops.stripe_batch(args);
}

}  // namespace moat
