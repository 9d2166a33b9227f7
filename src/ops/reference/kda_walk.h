#pragma once

#include <algorithm>
#include <cstring>

#include "ops/kda.h"

// The order in which one head of one sequence takes in tokens, for back ends that go a token at a time on the host.
// `advance(token, state, gate, out)` does the arithmetic, and gets null pointers for a replayed token.
namespace moat::reference {

// One head's inputs for one token. Logging these makes a replay the very computation that a step is.
struct KdaToken {
  Bf16 qkv[3][kKdaDim];
  Bf16 decay_input[kKdaDim];
  Bf16 beta;
};
static_assert(sizeof(KdaToken) <= sizeof(KdaLogEntry));

class KdaWalk {
 public:
  KdaWalk(const KdaArgs& args, const Sequence& sequence, int32_t head)
      : args_(args), sequence_(sequence), head_(head) {}

  template <typename Advance>
  void step(const Advance& advance) const {
    KdaState& own = state(sequence_.state);
    for (int32_t i = 0; i < sequence_.replay_rows; ++i) {
      advance(logged(i), own, nullptr, nullptr);
      snapshot_if_due(sequence_.context - sequence_.replay_rows + i + 1);
    }
    take_row(advance, 0, own);
    snapshot_if_due(sequence_.context + 1);
    if (sequence_.rows == 1) return;

    KdaState tentative = own;
    for (int32_t i = 1; i < sequence_.rows; ++i) {
      const KdaToken token = take_row(advance, i, tentative);
      std::memcpy(&log_entry(i - 1), &token, sizeof(token));
    }
  }

  template <typename Advance>
  void prefill(const Advance& advance) const {
    KdaState& own = state(sequence_.state);
    if (sequence_.initial_state == kNone) {
      std::memset(&own, 0, sizeof(own));
    } else if (sequence_.initial_state != sequence_.state) {
      own = state(sequence_.initial_state);
    }
    for (int32_t i = 0; i < sequence_.rows; ++i) {
      take_row(advance, i, own);
      snapshot_if_due(sequence_.context + i + 1);
    }
  }

 private:
  KdaState& state(int32_t index) const { return args_.states[int64_t{index} * args_.heads + head_]; }

  KdaLogEntry& log_entry(int32_t index) const {
    return args_.log[(int64_t{sequence_.slot} * args_.heads + head_) * args_.log_rows + index];
  }

  KdaToken logged(int32_t index) const {
    KdaToken token;
    std::memcpy(&token, &log_entry(index), sizeof(token));
    return token;
  }

  template <typename Advance>
  KdaToken take_row(const Advance& advance, int32_t index, KdaState& state) const {
    const int32_t row = sequence_.first_row + index;
    KdaToken token;
    for (int part = 0; part < 3; ++part) {
      std::copy_n(&args_.qkv.at(row, (part * args_.heads + head_) * kKdaDim), kKdaDim, token.qkv[part]);
    }
    std::copy_n(args_.decay_input.row(row), kKdaDim, token.decay_input);
    token.beta = args_.beta.at(row, head_);
    advance(token, state, &args_.gate.at(row, head_ * kKdaDim), &args_.out.at(row, head_ * kKdaDim));
    return token;
  }

  void snapshot_if_due(int32_t committed_tokens) const {
    if (sequence_.snapshot_state != kNone && sequence_.snapshot_at == committed_tokens) {
      state(sequence_.snapshot_state) = state(sequence_.state);
    }
  }

  const KdaArgs& args_;
  const Sequence& sequence_;
  int32_t head_;
};

inline void shift_window(const KdaToken& token, KdaState& state) {
  std::memmove(state.window[0], state.window[1], sizeof(state.window) - sizeof(token.qkv));
  std::memcpy(state.window[kKdaTaps - 2], token.qkv, sizeof(token.qkv));
}

}  // namespace moat::reference
