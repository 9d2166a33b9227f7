#pragma once

#include <vector>

#include "ops/batch.h"
#include "sched/step_cost.h"

namespace moat {

enum class ProposalSource { kNone, kDraftModel, kPromptLookup };

struct SpeculationConfig {
  ProposalSource source = ProposalSource::kNone;
  int32_t block = 0;          // the draft model's rows, and the width of StepResult::survival
  int32_t max_proposals = 0;  // at most kMaxProposals, and with a draft model at most `block`
  bool trims = true;          // if not, every proposal is verified
  // The most rows that decode and verify may share. Each sequence gets one even if that is more.
  int32_t max_stepping_rows = 0;
  // Ascending. A step with no prefill is padded to the next of these, so budgets land on them. May be empty.
  std::vector<int32_t> graph_rows;
};

struct TierSize {
  int32_t pages = 0;
  int32_t states = 0;
};

// Where prefixes go when the device evicts them. The disk is reached through RAM.
struct TierConfig {
  TierSize ram;
  TierSize disk;
  int32_t stripes = 1;  // a page's id modulo this names the rank that holds it, in every tier
  // Over all the ranks, for the statistics.
  int64_t page_bytes = 0;
  int64_t state_bytes = 0;
};

struct SchedulerConfig {
  int32_t pages = 0;
  // One pool for live recurrent states and snapshots; 0 for a model with no recurrent group. At most this many
  // requests run at once.
  int32_t states = 0;
  int32_t slots = 0;
  int32_t max_context = 0;       // prompt and output together
  int32_t max_prefill_rows = 0;  // in one step, beside its stepping rows
  // How long prefill may hold up a step's decoding users, and a quarter of how long it may take without them.
  double max_stall_seconds = 0.4;
  // A request starts only if it and all that run can then grow by this much, or to their ends, so preemption is rare.
  int32_t headroom_tokens = 512;
  bool prefix_cache = true;
  // Tokens between snapshots, in whole pages. One of K3's takes the memory of 2,000 tokens.
  int32_t prompt_snapshot_tokens = 16384;
  int32_t decode_snapshot_tokens = 256;
  StepCost cost;
  SpeculationConfig speculation;
  // With several, a sequence takes no step until its last has come back, and each plan takes its share of them, so that
  // one is in each stage.
  int32_t pipeline_stages = 1;
  TierConfig tiers;
};

// The columns of the page table. A pool of this many pages fits any one request.
constexpr int32_t page_table_columns(int32_t max_context) {
  return ceil_div(max_context + kMaxProposals + 1, kPageTokens);
}

}  // namespace moat
