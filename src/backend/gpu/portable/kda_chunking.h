#pragma once

#include "backend/gpu/portable/kda_math.h"

// How chunked KDA prefill cuts up its sequences, on any vendor's matrix units.
namespace moat::gpu::kda {

inline constexpr int kChunkTokens = 16;
static_assert(kPageTokens % kChunkTokens == 0);

// e^G and e^-G must stay well inside the range of a float, which ends near e^87.
inline bool suits_chunks(float decay_bound) { return decay_bound < 0 && decay_bound * kChunkTokens >= -80; }

// Chunks lie by [head][slot]. A sequence's slots follow from its own entry, at the cost of one spare slot for each.
MOAT_HOST_DEVICE inline int32_t chunk_slots(const KdaArgs& args) {
  return args.rows / kChunkTokens + args.sequences.count;
}
__device__ __forceinline__ int32_t first_chunk_slot(const KdaArgs& args, int sequence) {
  return (args.sequences.entries[sequence].first_row - args.first_row) / kChunkTokens + sequence;
}

// Four channels of a token's input to the convolution. Tokens before 0 come from the initial state.
__device__ __forceinline__ uint2 conv_input(const KdaArgs& args, const Sequence& sequence, int token, int part,
                                            int head, int channel) {
  if (token >= 0) return load4(&args.qkv.at(sequence.first_row + token, qkv_column(args, part, head, channel)));
  if (sequence.initial_state == kNone) return {0, 0};
  return load4(&head_state(args, sequence.initial_state, head).window[kWindow + token][part][channel]);
}

// The tokens of this chunk of the prompt that its snapshot covers, or 0 if it takes none.
__device__ __forceinline__ int snapshot_tokens(const Sequence& sequence) {
  const int tokens = sequence.snapshot_at - sequence.context;
  return sequence.snapshot_state != kNone && tokens > 0 && tokens <= sequence.rows ? tokens : 0;
}

// One team's task. A lane reads all of its channels' old window before it writes any.
__device__ __forceinline__ void store_windows(const KdaArgs& args, const Sequence& sequence, int head) {
  const int channel = 4 * lane_index();
  const int snapshot = snapshot_tokens(sequence);
  uint2 last[kWindow * kParts];
  uint2 inner[kWindow * kParts];
#pragma unroll
  for (int i = 0; i < kWindow * kParts; ++i) {
    last[i] = conv_input(args, sequence, sequence.rows - kWindow + i / kParts, i % kParts, head, channel);
    inner[i] = conv_input(args, sequence, snapshot - kWindow + i / kParts, i % kParts, head, channel);
  }
#pragma unroll
  for (int i = 0; i < kWindow * kParts; ++i) {
    store4(&head_state(args, sequence.state, head).window[i / kParts][i % kParts][channel], last[i]);
    if (snapshot == 0) continue;
    store4(&head_state(args, sequence.snapshot_state, head).window[i / kParts][i % kParts][channel], inner[i]);
  }
}

}  // namespace moat::gpu::kda
