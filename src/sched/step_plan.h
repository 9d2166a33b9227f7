#pragma once

#include <vector>

#include "ops/step.h"
#include "sched/request.h"
#include "store/transfer.h"

// What passes between the scheduler and an executor: flat arrays of plain values, which can be sent to other ranks.
namespace moat {

enum class SequenceKind : int32_t { kDecode, kVerify, kPrefill };

struct PlannedSequence {
  SequenceKind kind = SequenceKind::kDecode;
  // `first_row` and `replay_rows` are the executor's to fill. For decode and verify, `context` is an upper bound,
  // `rows` is the most that it may have, and its pages cover the worst case.
  Sequence sequence;
  // Where its tokens start in StepPlan::tokens. Prefill: one for each row, and if it scores the prompt, the one after
  // them unless the prompt ends there. Verify without a draft model: its proposals.
  int32_t first_token = 0;
  int32_t scored_rows = 0;  // prefill: this many of its first rows score the token that follows them
  bool wants_scores = false;
  TokenId last_token = 0;  // in a pipeline, which fills it in with `replay_rows` for its early stages
};

// A request takes over a slot, before the step's sequences run.
struct SlotSetup {
  int32_t slot = 0;
  Sampler sampler;
  int32_t first_bias = 0;  // in StepPlan::biases
  // For a sampler with penalties, the prompt and then any earlier output are in StepPlan::tokens.
  int32_t first_token = 0;
  int32_t prompt_tokens = 0;
  int32_t output_tokens = 0;
};

// In a pipeline the last stage drafts, but the first needs the proposals, so they are made ahead and pass through the
// host. They are for the decode and verify sequences.
enum class DraftAhead : int32_t { kNo, kAfterStep, kInsteadOfStep };

struct StepPlan {
  // Decode and verify first, then prefill from the fewest rows to the most. A slot appears at most once.
  std::vector<PlannedSequence> sequences;
  // The rows that decode and verify share. Less than the sum of their `rows` only if `runs_draft`.
  int32_t stepping_rows = 0;
  // The draft model proposes for every decode and verify sequence, so each has pages for a whole block.
  bool runs_draft = false;
  std::vector<TokenId> tokens;
  std::vector<PageAssignment> pages;  // changes to the page table
  std::vector<SlotSetup> setups;
  std::vector<LogitBias> biases;
  DraftAhead draft_ahead = DraftAhead::kNo;
  // The step stops before its draws until Executor::apply_masks, so that the host makes them during the forward pass.
  bool awaits_masks = false;
};

// For each decode and verify sequence, those that the step verifies.
using ProposedTokens = std::vector<std::vector<TokenId>>;

// A step has a draw for each stepping row, and then one for each prefill chunk.
struct StepMasks {
  std::vector<int32_t> mask_of_draw;  // kNone where every token is allowed
  std::vector<uint32_t> words;        // the masks, one after another; if there are none, no draw is masked
};

struct StepResult {
  // For each of the plan's sequences. A prefill chunk always has a draw, so that it shows whether it is finite.
  std::vector<Outcome> outcomes;
  std::vector<TokenScore> scores;         // token j of an outcome is at first_draw + j; empty if nobody wants them
  std::vector<TokenScore> prompt_scores;  // the scored rows of all sequences, in order
  std::vector<float> survival;            // if the draft ran: [decode or verify sequence][proposal of the whole block]
  double seconds = 0;                     // on the device
  // If it drafted ahead, both like `survival`. The confidences are logits.
  std::vector<TokenId> next_proposals;
  std::vector<float> next_confidence;
};

// Runs plans in the order given. Several may be in flight.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void submit(const StepPlan& plan) = 0;
  // The result of the oldest plan in flight, if it is ready or `wait` is set.
  virtual std::optional<StepResult> poll(bool wait) = 0;

  // For a plan that awaits masks. Until it has them, no other may be submitted, and only earlier ones waited for.
  // Its proposals, if they are ready or `wait` is set.
  virtual std::optional<ProposedTokens> poll_proposals(bool wait) = 0;
  virtual void apply_masks(const StepMasks& masks) = 0;

  // Transfers run beside the steps, and end in any order. None names what a plan in flight writes, nor writes what one
  // names.
  virtual void start_transfer(Transfer transfer) = 0;
  virtual std::optional<TransferResult> poll_transfer() = 0;
};

}  // namespace moat
