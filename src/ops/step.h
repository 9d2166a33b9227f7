#pragma once

#include "ops/sampling.h"

// The bookkeeping around a forward pass. It runs on the device, so that the host can plan ahead of it.
namespace moat {

struct PageAssignment {
  int32_t slot = 0;
  int32_t index = 0;
  int32_t page = 0;
};

struct AssignPagesArgs {
  const PageAssignment* assignments = nullptr;  // no two name one entry
  int32_t count = 0;
  Matrix<int32_t> page_table;
};

// Gives each of the first `stepping` sequences its context, replay_rows and first token from its slot. Then describes
// every row; those that no sequence owns become padding, with token 0. Sequences own consecutive rows from row 0.
struct BeginStepArgs {
  Sequence* sequences = nullptr;
  int32_t sequence_count = 0;
  int32_t stepping = 0;
  const SlotProgress* progress = nullptr;
  PageTable page_table;
  TokenId* tokens = nullptr;
  Row* rows = nullptr;
  int32_t row_count = 0;
};

// Shares a budget of rows among stepping sequences, each of which comes with the most rows that it may have. Each gets
// one, and the rest go to the proposals most likely to survive: the running product of sigmoid(confidence + bias),
// with NaN as 0, and on a tie the earlier proposal, then the earlier sequence. Sets `first_row` and `rows`, and puts
// the chosen proposals after each sequence's first token, with 0 for kNone.
struct PlaceProposalsArgs {
  Sequence* sequences = nullptr;
  const int32_t* row_budget = nullptr;  // at least one for each real sequence, and at most all that they may have
  Matrix<const TokenId> proposals;      // [sequence, proposal]
  Matrix<const float> confidence;       // likewise
  float confidence_bias = 0;
  const float* rehearsed_survival = nullptr;  // optional: [proposal], used in place of the confidences
  TokenId* tokens = nullptr;
  Matrix<float> survival;  // out: [sequence, proposal]
};

struct Outcome {
  int32_t first_draw = 0;  // the index of its first row of logits
  int32_t proposed = 0;
  int32_t token_count = 0;  // accepted proposals and one more, or 0 if a draw among those was kNone
  TokenId tokens[kMaxProposals + 1] = {};
};

// Accepts proposals for as long as each equals the draw of the row before it, and moves each slot on:
// length = context + the rows taken in (all of a prefill chunk), replay_rows = the proposals accepted, and last_token =
// the last draw, or 0 for kNone. If the sequence emits and its slot has penalties, counts the tokens.
// A stepping sequence's draws are at its own rows; prefill sequence i has one, at first_prefill_draw + i - stepping.
struct FinishStepArgs {
  const Sequence* sequences = nullptr;
  int32_t sequence_count = 0;
  int32_t stepping = 0;
  int32_t first_prefill_draw = 0;
  const TokenId* tokens = nullptr;
  const TokenId* draws = nullptr;
  const Sampler* samplers = nullptr;
  // Optional. Proposal j is then accepted if random_uniform(noise_key(~seed, context), 0) < rehearsed_survival[j].
  const float* rehearsed_survival = nullptr;
  SlotProgress* progress = nullptr;
  Matrix<uint32_t> counts;
  Outcome* outcomes = nullptr;  // by sequence; not written for padding
};

}  // namespace moat
