#include <algorithm>

#include "ops/reference/reference.h"

namespace moat::reference {
namespace {

void stripe_chunk(const StripeBatchArgs& args, const Sequence& chunk) {
  for (int32_t index = 0; index < ceil_div(chunk.context + chunk.rows, kPageTokens); ++index) {
    const int32_t page = args.page_table.at(chunk.slot, index);
    args.local_pages.at(chunk.slot, index) = args.owns(page) ? page / args.stripe.count : args.zero_page;
  }
}

void stripe_stepping_row(const StripeBatchArgs& args, int32_t index) {
  const Row& row = args.rows[index];
  int32_t pages = 0;
  int32_t tokens = 0;
  for (int32_t first = 0; first <= row.position; first += kPageTokens) {
    const int32_t page = args.page_table.at(row.slot, first / kPageTokens);
    args.holders[index] |= 1U << page % args.stripe.count;
    if (!args.owns(page)) continue;
    args.local_pages.at(row.slot, pages++) = page / args.stripe.count;
    tokens += std::min(kPageTokens, row.position + 1 - first);
  }
  if (pages == 0) args.local_pages.at(row.slot, 0) = args.zero_page;
  args.row_sequences[index] = {.slot = row.slot, .first_row = index, .rows = 1, .context = std::max(tokens - 1, 0)};
}

}  // namespace

void stripe_batch(const StripeBatchArgs& args) {
  for (int32_t index = 0; index < args.row_count; ++index) args.local_rows[index] = args.local_row(args.rows[index]);
  for (int32_t index = 0; index < args.stepping_rows; ++index) {
    args.holders[index] = 0;
    args.row_sequences[index] = {.first_row = index};
    if (args.rows[index].slot != kNone) stripe_stepping_row(args, index);
  }
  for (int32_t index = args.stepping; index < args.sequence_count; ++index) stripe_chunk(args, args.sequences[index]);
}

void weigh_stripe(const WeighStripeArgs& args) {
  for (int32_t row = 0; row < args.latent.rows; ++row) {
    for (int32_t head = 0; head < args.latent.cols / kMlaLatentDim; ++head) {
      const float share = args.share(row, head);
      for (Bf16& value : std::span(&args.latent.at(row, head * kMlaLatentDim), kMlaLatentDim)) {
        value = to_bf16(share == 0 ? 0 : share * to_float(value));
      }
    }
  }
}

}  // namespace moat::reference
