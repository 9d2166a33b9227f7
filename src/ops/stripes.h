#pragma once

#include <cmath>

#include "ops/batch.h"
#include "ops/communicator.h"

// Context parallelism. Page p of the MLA cache lives on rank p % ranks alone, as its page p / ranks. Attention has no
// positions, so a rank attends to its pages of a sequence as if they were the whole of it, and the ranks' results are
// weighed by their log-sum-exps and summed.
namespace moat {

inline constexpr int kMaxStripes = 32;

// Rewrites a batch for one rank's stripe.
struct StripeBatchArgs {
  Shard stripe;
  const Sequence* sequences = nullptr;
  int32_t sequence_count = 0;
  int32_t stepping = 0;
  const Row* rows = nullptr;
  int32_t row_count = 0;
  int32_t stepping_rows = 0;
  PageTable page_table;
  int32_t zero_page = 0;   // a local page of zeros
  int32_t spill_page = 0;  // a local page that nothing reads

  // Out: the rows, with local cache indices; those in other ranks' pages go to the spill page.
  Row* local_rows = nullptr;
  // Out. For a stepping sequence, this rank's pages with no gaps, or the zero page if it has none. For a prefill chunk,
  // every page in its place, with the zero page for those of other ranks.
  Matrix<int32_t> local_pages;
  // Out, for each stepping row: a sequence of that row alone, which sees its tokens on this rank, and at least one.
  Sequence* row_sequences = nullptr;
  // Out, for each stepping row: bit r is set if rank r holds any of its tokens.
  uint32_t* holders = nullptr;

  MOAT_HOST_DEVICE bool owns(int32_t page) const { return page % stripe.count == stripe.rank; }
  MOAT_HOST_DEVICE Row local_row(Row row) const {
    const int32_t page = row.cache_index / kPageTokens;
    row.cache_index = (owns(page) ? page / stripe.count : spill_page) * kPageTokens + row.cache_index % kPageTokens;
    return row;
  }
};

// Scales each head of `latent` by this rank's share of the whole softmax; to zero, if it holds none of the row's
// tokens.
struct WeighStripeArgs {
  Shard stripe;
  const uint32_t* holders = nullptr;
  Matrix<const float> log_sum_exps;  // the ranks' side by side, each in an equal part that starts with its heads
  Matrix<Bf16> latent;               // [head][kMlaLatentDim]

  MOAT_HOST_DEVICE float share(int32_t row, int32_t head) const {
    if ((holders[row] >> stripe.rank & 1U) == 0) return 0;
    const int32_t part = log_sum_exps.cols / stripe.count;
    const float own = log_sum_exps.at(row, stripe.rank * part + head);
    float sum = 0;  // it may overflow, which rightly gives 0
    for (int32_t rank = 0; rank < stripe.count; ++rank) {
      if ((holders[row] >> rank & 1U) != 0) sum += expf(log_sum_exps.at(row, rank * part + head) - own);
    }
    return 1 / sum;
  }
};

}  // namespace moat
