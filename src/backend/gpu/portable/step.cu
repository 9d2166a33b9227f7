// The bookkeeping around a forward pass. Each kernel runs once a step, on little data.
#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/portable_ops.h"
#include "base/random.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 256;

LaunchShape thread_per_item(int32_t count) { return {.grid = {ceil_div(count, kThreads)}, .block = {kThreads}}; }

__device__ int own_item() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void assign_pages_kernel(AssignPagesArgs args) {
  begin_kernel();
  if (own_item() >= args.count) return;
  const PageAssignment assignment = args.assignments[own_item()];
  args.page_table.at(assignment.slot, assignment.index) = assignment.page;
}

__device__ void describe_sequence(const BeginStepArgs& args, int index) {
  Sequence& sequence = args.sequences[index];
  const int32_t slot = sequence.slot;
  if (slot == kNone) return;
  const int32_t first_row = sequence.first_row;
  const int32_t rows = sequence.rows;
  const bool steps = index < args.stepping;
  const int32_t context = steps ? args.progress[slot].length : sequence.context;
  if (steps && threadIdx.x == 0) {
    const SlotProgress progress = args.progress[slot];
    sequence.context = context;
    sequence.replay_rows = progress.replay_rows;
    args.tokens[first_row] = progress.last_token;
  }
  for (int i = threadIdx.x; i < rows; i += kThreads) {
    const int32_t position = context + i;
    const int32_t page = args.page_table.at(slot, position / kPageTokens);
    args.rows[first_row + i] = {slot, position, steps ? i : 0, page * kPageTokens + position % kPageTokens};
  }
}

__device__ void describe_padding(const BeginStepArgs& args) {
  int owned_rows = 0;
  for (int i = threadIdx.x; i < args.sequence_count; i += kThreads) {
    if (args.sequences[i].slot != kNone) owned_rows += args.sequences[i].rows;
  }
  for (int row = block_sum(owned_rows) + threadIdx.x; row < args.row_count; row += kThreads) {
    args.rows[row] = {};
    args.tokens[row] = 0;
  }
}

// A block for each sequence, and one for the padding.
__global__ void begin_step_kernel(BeginStepArgs args) {
  begin_kernel();
  const int index = blockIdx.x;
  if (index < args.sequence_count) return describe_sequence(args, index);
  describe_padding(args);
}

__device__ int count_accepted(const FinishStepArgs& args, const Sequence& sequence, const Sampler& sampler) {
  const float luck = random_uniform(noise_key(~sampler.seed, sequence.context), 0);
  int accepted = 0;
  for (; accepted < sequence.rows - 1; ++accepted) {
    const int row = sequence.first_row + accepted;
    const bool is_accepted = args.rehearsed_survival != nullptr ? luck < args.rehearsed_survival[accepted]
                                                                : args.tokens[row + 1] == args.draws[row];
    if (!is_accepted) break;
  }
  return accepted;
}

__global__ void finish_step_kernel(FinishStepArgs args) {
  begin_kernel();
  const int index = own_item();
  if (index >= args.sequence_count) return;
  const Sequence sequence = args.sequences[index];
  if (sequence.slot == kNone) return;
  const Sampler sampler = args.samplers[sequence.slot];
  const bool steps = index < args.stepping;
  const int accepted = steps ? count_accepted(args, sequence, sampler) : 0;

  Outcome outcome{.first_draw = steps ? sequence.first_row : args.first_prefill_draw + index - args.stepping,
                  .proposed = steps ? sequence.rows - 1 : 0,
                  .token_count = accepted + 1};
  for (int j = 0; j <= accepted; ++j) {
    const TokenId draw = args.draws[outcome.first_draw + j];
    if (draw == kNone) outcome.token_count = 0;
    outcome.tokens[j] = j < accepted ? args.tokens[sequence.first_row + j + 1] : draw;
  }
  args.outcomes[index] = outcome;
  args.progress[sequence.slot] = {.length = sequence.context + (steps ? accepted + 1 : sequence.rows),
                                  .last_token = max(outcome.tokens[accepted], 0),
                                  .replay_rows = accepted};
  if (sequence.emits == 0 || !sampler.has_penalties()) return;
  for (int j = 0; j < outcome.token_count; ++j) atomicAdd(&args.counts.at(sequence.slot, outcome.tokens[j]), 1U);
}

}  // namespace

void PortableOps::assign_pages(const AssignPagesArgs& args) {
  note_kernel("assign_pages", "portable");
  launch(gpu(), assign_pages_kernel, thread_per_item(args.count), args);
}

void PortableOps::begin_step(const BeginStepArgs& args) {
  note_kernel("begin_step", "portable");
  launch(gpu(), begin_step_kernel, {.grid = {args.sequence_count + 1}, .block = {kThreads}}, args);
}

void PortableOps::finish_step(const FinishStepArgs& args) {
  note_kernel("finish_step", "portable");
  launch(gpu(), finish_step_kernel, thread_per_item(args.sequence_count), args);
}

}  // namespace moat::gpu
