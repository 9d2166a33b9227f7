#include "backend/gpu/portable/logit_slices.h"
#include "backend/gpu/portable/portable_ops.h"

// A slice is first written as if there were no biases and no proposals. The few tokens that have either are then done
// again from the original logits.
namespace moat::gpu {
namespace sampling {
namespace {

__device__ __forceinline__ float checked(float logit) { return fabsf(logit) < INFINITY ? logit : NAN; }

__device__ __forceinline__ float penalized(float logit, uint32_t count, const Sampler& sampler) {
  if (count == 0) return logit;
  logit = logit > 0 ? logit / sampler.repetition_penalty : logit * sampler.repetition_penalty;
  const uint32_t outputs = count & ~kInPrompt;
  if (outputs == 0) return logit;
  return logit - sampler.frequency_penalty * static_cast<float>(outputs) - sampler.presence_penalty;
}

__device__ __forceinline__ void store_slice(const Slice& slice, int index, int count, float* row) {
#pragma unroll
  for (int i = 0; i < kThreadLogits; i += 4) {
    const TokenId first = slice_token(index, i);
    const float* v = slice.values + i;
    if (first + 4 <= count) {
      *reinterpret_cast<float4*>(row + first) = {v[0], v[1], v[2], v[3]};
    } else {
#pragma unroll
      for (int j = 0; j < 3; ++j) {
        if (first + j < count) row[first + j] = v[j];
      }
    }
  }
}

__global__ void __launch_bounds__(kSliceThreads) adjust_kernel(const AdjustLogitsArgs args) {
  begin_kernel();
  const int32_t batch_row = args.rows.batch_rows[blockIdx.x];
  const Row row = args.rows.rows[batch_row];
  if (row.slot == kNone) return;
  const Sampler sampler = args.rows.samplers[row.slot];
  const int proposals = sampler.has_penalties() ? row.proposals : 0;
  const int thread = static_cast<int>(threadIdx.x);

  const auto redo = [&](int index, TokenId token, float bias) {
    if (token < 0 || token >= args.logits.cols || token / kSliceLogits != index) return;
    uint32_t count = sampler.has_penalties() ? args.counts.at(row.slot, token) : 0;
    for (int i = 0; i < proposals; ++i) count += args.tokens[batch_row - i] == token ? 1 : 0;
    args.out.at(blockIdx.x, token) = penalized(checked(args.logits.at(blockIdx.x, token)) + bias, count, sampler);
  };

  for_own_slices(args.logits, [&](int index) {
    Slice slice(args.logits, index);
#pragma unroll
    for (float& logit : slice.values) logit = checked(logit);
    if (sampler.has_penalties()) {
      uint32_t counts[kThreadLogits];
#pragma unroll
      for (int i = 0; i < kThreadLogits; ++i) {
        counts[i] = args.counts.at(row.slot, min(slice_token(index, i), args.logits.cols - 1));
      }
#pragma unroll
      for (int i = 0; i < kThreadLogits; ++i) slice.values[i] = penalized(slice.values[i], counts[i], sampler);
    }
    store_slice(slice, index, args.logits.cols, args.out.row(blockIdx.x));

    if (proposals > 0) {
      __syncthreads();
      if (thread < proposals) redo(index, args.tokens[batch_row - thread], 0.0F);
    }
    if (sampler.bias_count > 0) __syncthreads();
    for (int i = thread; i < sampler.bias_count; i += kSliceThreads) {
      const LogitBias bias = args.biases.at(row.slot, i);
      redo(index, bias.token, row.position < bias.banned_before ? -INFINITY : bias.value);
    }
  });
}

__global__ void __launch_bounds__(kSliceThreads) mask_kernel(const MaskLogitsArgs args) {
  begin_kernel();
  const int32_t mask = args.mask_of_row[blockIdx.x];
  if (mask == kNone) return;
  for_own_slices(args.logits, [&](int index) {
    Slice slice(args.logits, index);
#pragma unroll
    for (int i = 0; i < kThreadLogits; i += 4) {
      const TokenId first = slice_token(index, i);
      const uint32_t bits = args.masks.at(mask, min(first, args.logits.cols - 1) / 32) >> first % 32;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float& logit = slice.values[i + j];
        if ((bits >> j & 1U) == 0 && logit > -INFINITY) logit = -INFINITY;  // NaN compares false
      }
    }
    store_slice(slice, index, args.logits.cols, args.logits.row(blockIdx.x));
  });
}

}  // namespace
}  // namespace sampling

void PortableOps::adjust_logits(const AdjustLogitsArgs& args) {
  note_kernel("adjust_logits", "portable slices");
  launch(gpu(), sampling::adjust_kernel, sampling::slice_launch(gpu(), args.logits), args);
}

void PortableOps::mask_logits(const MaskLogitsArgs& args) {
  note_kernel("mask_logits", "portable slices");
  launch(gpu(), sampling::mask_kernel, sampling::slice_launch(gpu(), args.logits), args);
}

}  // namespace moat::gpu
