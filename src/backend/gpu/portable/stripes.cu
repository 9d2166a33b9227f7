// Context parallelism's bookkeeping. stripe_batch has a block for each sequence, whose threads each take a run of its
// pages, since a million tokens are 16,384 of them; and one more block for the rows.
#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kHeadThreads = kMlaLatentDim / kVectorValues;

__device__ void stripe_chunk(const StripeBatchArgs& args, const Sequence& chunk) {
  for (int index = threadIdx.x; index < ceil_div(chunk.context + chunk.rows, kPageTokens); index += kThreads) {
    const int32_t page = args.page_table.at(chunk.slot, index);
    args.local_pages.at(chunk.slot, index) = args.owns(page) ? page / args.stripe.count : args.zero_page;
  }
}

// What a rank has of some pages.
struct Tally {
  int32_t pages;
  uint32_t holders;

  __device__ void add(const StripeBatchArgs& args, int32_t page, int32_t* local_pages) {
    holders |= 1U << page % args.stripe.count;
    if (!args.owns(page)) return;
    if (local_pages != nullptr) local_pages[pages] = page / args.stripe.count;
    ++pages;
  }
};

__device__ void stripe_stepping(const StripeBatchArgs& args, const Sequence& sequence) {
  __shared__ Tally tallies[kThreads];
  const int32_t* pages = args.page_table.row(sequence.slot);
  int32_t* local_pages = args.local_pages.row(sequence.slot);
  const int thread = threadIdx.x;
  const int full_pages = sequence.context / kPageTokens;
  const int first = thread * ceil_div(full_pages, kThreads);
  const int end = min(first + ceil_div(full_pages, kThreads), full_pages);

  Tally tally{0, 0};
  for (int index = first; index < end; ++index) tally.add(args, pages[index], nullptr);
  tallies[thread] = tally;
  __syncthreads();
  tally = {0, 0};
  for (int other = 0; other < thread; ++other) {
    tally = {tally.pages + tallies[other].pages, tally.holders | tallies[other].holders};
  }
  for (int index = first; index < end; ++index) tally.add(args, pages[index], local_pages);
  if (thread != kThreads - 1) return;

  for (int i = 0; i < sequence.rows; ++i) {
    const int position = sequence.context + i;
    const int32_t page = pages[position / kPageTokens];
    if (i == 0 || position % kPageTokens == 0) tally.add(args, page, local_pages);
    const int32_t tokens = tally.pages * kPageTokens - (args.owns(page) ? kPageTokens - 1 - position % kPageTokens : 0);
    const int row = sequence.first_row + i;
    args.row_sequences[row] = {.slot = sequence.slot, .first_row = row, .rows = 1, .context = max(tokens - 1, 0)};
    args.holders[row] = tally.holders;
  }
  if (tally.pages == 0) local_pages[0] = args.zero_page;
}

__device__ void stripe_rows(const StripeBatchArgs& args) {
  for (int row = threadIdx.x; row < args.row_count; row += kThreads) {
    args.local_rows[row] = args.local_row(args.rows[row]);
    if (row >= args.stepping_rows || args.rows[row].slot != kNone) continue;
    args.row_sequences[row] = {.first_row = row};
    args.holders[row] = 0;
  }
}

__global__ void stripe_batch_kernel(StripeBatchArgs args) {
  begin_kernel();
  const int index = blockIdx.x;
  if (index == args.sequence_count) return stripe_rows(args);
  const Sequence sequence = args.sequences[index];
  if (sequence.slot == kNone) return;
  index < args.stepping ? stripe_stepping(args, sequence) : stripe_chunk(args, sequence);
}

__global__ void weigh_stripe_kernel(WeighStripeArgs args) {
  begin_kernel();
  const float share = args.share(blockIdx.x, blockIdx.y);
  Bf16* address = &args.latent.at(blockIdx.x, blockIdx.y * kMlaLatentDim + threadIdx.x * kVectorValues);
  Float8 values = load_float8(address);
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) values[i] = share == 0 ? 0 : share * values[i];
  store_float8(address, values);
}

}  // namespace

void PortableOps::stripe_batch(const StripeBatchArgs& args) {
  note_kernel("stripe_batch", "portable");
  launch(gpu(), stripe_batch_kernel, {.grid = {args.sequence_count + 1}, .block = {kThreads}}, args);
}

void PortableOps::weigh_stripe(const WeighStripeArgs& args) {
  note_kernel("weigh_stripe", "portable");
  launch(gpu(), weigh_stripe_kernel,
         {.grid = {args.latent.rows, args.latent.cols / kMlaLatentDim}, .block = {kHeadThreads}}, args);
}

}  // namespace moat::gpu
