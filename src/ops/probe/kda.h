#pragma once

#include "ops/probe/batch.h"
#include "ops/probe/case.h"

namespace moat::probe {

// Inputs that are hard on a chunked kernel.
enum class KdaStress {
  kNone,
  kFastestDecay,   // every channel is at the bound, so exponents reach the end of their range
  kRepeatedToken,  // parallel keys, almost no decay and a beta near 1: the worst triangle to invert
};

struct KdaShape {
  int32_t heads = 1;
  BatchShape batch;
  bool bounded = true;     // if not, some channels decay by far more than fp32 can hold
  bool snapshots = false;  // sequences take turns at each place where one can fall, and at one that is not due
  float bound = -5;
  KdaStress stress = KdaStress::kNone;
  bool late_entries = false;  // a step's entries are finished by a begin_step that is held up, so kernels overtake it
};

// With `replay_rows`, the set-up verifies that many proposals, of which sequence i then replays all but i.
Case kda_step_case(const KdaShape& shape, int32_t replay_rows = 0);

// A sequence with no context starts from zeros, in a state full of NaN. The others take turns to start from their own
// state and from a snapshot.
Case kda_prefill_case(const KdaShape& shape);

// One sequence, from a state that is not zero, through prefill chunks of these sizes and then a step.
Case kda_chunking_case(int32_t heads, const std::vector<int32_t>& chunks, bool bounded = true);

// Takes the same tokens by plain steps, and by verify steps of random widths that accept at random. The bits must
// agree.
struct KdaReplayShape {
  int32_t heads = 1;
  int32_t sequences = 1;
  int32_t tokens = 0;
  int32_t max_proposals = 0;
  bool bounded = true;
};
Case kda_replay_case(const KdaReplayShape& shape);

}  // namespace moat::probe
