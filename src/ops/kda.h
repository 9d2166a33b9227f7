#pragma once

#include "base/numbers.h"
#include "ops/batch.h"

// Kimi Delta Attention, from the input projections to the input of the output projection. For each head and token:
//   q, k, v = silu(conv(qkv));  q and k are divided by sqrt(sum of squares + 1e-6)
//   f = decay_weight decay_input + decay_bias
//   g = decay_bound * sigmoid(exp(a_log) f),  or with no bound  -exp(a_log) softplus(f)
//   S = diag(exp g) S;   S += k (sigmoid(beta) (v - S^T k))^T
//   out = N_out_norm(S^T q / sqrt(128)) * sigmoid(gate)
namespace moat {

inline constexpr int kKdaDim = 128;
inline constexpr int kKdaTaps = 4;

// One head's recurrent state. Prefill, decode, verify and snapshots all use this layout, on every back end.
struct alignas(16) KdaState {
  float matrix[kKdaDim][kKdaDim];         // [key][value]
  Bf16 window[kKdaTaps - 1][3][kKdaDim];  // the last inputs of the convolution: [oldest first][q, k, v][channel]
};

// What a back end keeps of one head of one proposal, in a form of its choosing, in order to replay it.
struct alignas(16) KdaLogEntry {
  std::byte bytes[1552];
};

struct KdaWeights {
  const float* conv = nullptr;         // [q, k, v][head][channel][tap]; the last tap meets the current token
  const Bf16* decay_weight = nullptr;  // [head][channel][kKdaDim]
  const float* decay_bias = nullptr;   // [head][channel]
  const float* a_log = nullptr;        // [head]
  const float* out_norm = nullptr;     // [channel]
  float decay_bound = 0;               // negative, or 0 for none
  float epsilon = 0;
};

// Matrices hold the whole batch, and a call touches only the rows of `sequences`.
//
// kda_step starts from `state`, takes in the slot's first `replay_rows` log entries and then the first row, and stores
// the state there. Further rows are proposals: they get outputs and go to the log. Replaying a row must give the very
// bits that stepping over it would.
//
// kda_prefill goes from `initial_state` to `state`. A snapshot falls on its last row or a multiple of kPageTokens
// rows into the chunk.
struct KdaArgs {
  Sequences sequences;
  int32_t first_row = 0;  // the rows of these sequences lie in [first_row, first_row + rows)
  int32_t rows = 0;
  int32_t heads = 0;
  Matrix<const Bf16> qkv;          // [q, k, v][head][channel]
  Matrix<const Bf16> decay_input;  // kKdaDim columns
  Matrix<const Bf16> beta;         // a column for each head
  Matrix<const Bf16> gate;         // [head][channel]
  KdaWeights weights;
  KdaState* states = nullptr;  // [state][head]
  KdaLogEntry* log = nullptr;  // [slot][head][log_rows]; null if log_rows is 0
  int32_t log_rows = 0;
  Matrix<Bf16> out;
};

}  // namespace moat
