#pragma once

namespace moat {

// What a step should take, from bytes, operations and the device's rates. The scheduler corrects it by the times that
// it is told, so it need only be right within a factor of about two. The defaults make a step's cost follow its rows.
struct StepCost {
  double fixed_seconds = 1e-3;
  double all_experts_seconds = 0;  // reading every routed expert once
  double chosen_expert_share = 0;  // the experts that a row chooses, over all of them
  double row_seconds = 1e-5;
  double sequence_seconds = 0;      // for each stepping sequence: its recurrent state and sampling
  double cached_token_seconds = 0;  // for each token of context that a stepping sequence reads
  double prefill_pair_seconds = 0;  // for each prefill row and token of its context
  double verify_pair_seconds = 0;   // for each proposal's row and token of its context
  double chunk_token_seconds = 0;   // for each token of a prefill chunk's context, however few its rows
  double draft_fixed_seconds = 0;
  double draft_sequence_seconds = 0;
  double draft_cached_token_seconds = 0;
};

}  // namespace moat
