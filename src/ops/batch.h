#pragma once

#include "base/matrix.h"

// What kernels know of a step. A batch is ragged: the rows of its stepping sequences (decode and verify) come first,
// then those of its prefill chunks. A batch replayed from a graph ends in padding sequences and rows. Padding may hold
// NaN, as may any cache entry past a sequence's end; it must not reach a real row, and it writes to no cache.
namespace moat {

inline constexpr int kMaxProposals = 15;

struct Sequence {
  int32_t slot = kNone;  // its row in the slot tables; kNone for padding, which has no rows
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t context = 0;      // tokens before its first row
  int32_t replay_rows = 0;  // accepted proposals of its last step, which recurrent state has yet to take in
  int32_t state = kNone;    // the recurrent state that it writes
  // The state that a prefill chunk starts from: its own, a snapshot, or kNone for zeros.
  int32_t initial_state = kNone;
  // If this step commits token number `snapshot_at` (counting from 1), the state just after it is copied here.
  int32_t snapshot_state = kNone;
  int32_t snapshot_at = 0;
  int32_t emits = 0;  // whether its draw is output; false for all but the last chunk of a prompt
};

struct Row {
  int32_t slot = kNone;  // kNone for padding
  int32_t position = 0;
  int32_t proposals = 0;    // how many of its sequence's rows, up to and including this one, are proposals
  int32_t cache_index = 0;  // page * kPageTokens + offset in the page. Widen it before multiplying
};

// Some consecutive sequences of a batch. A launch may depend on `count` and `max_rows` but not on the entries, which
// change between replays of a graph.
struct Sequences {
  const Sequence* entries = nullptr;
  int32_t count = 0;
  int32_t max_rows = 0;  // of any one
};

// [slot, position / kPageTokens]. Entries past a sequence's last row are not valid.
using PageTable = Matrix<const int32_t>;

// What the host cannot know of a slot while steps are in flight.
struct SlotProgress {
  int32_t length = 0;      // tokens that the model has taken in
  TokenId last_token = 0;  // drawn, and not yet taken in
  int32_t replay_rows = 0;
};

}  // namespace moat
