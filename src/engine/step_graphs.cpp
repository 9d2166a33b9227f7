#include "engine/step_graphs.h"

#include <algorithm>
#include <bit>
#include <set>

namespace moat {
namespace {

// Rows may all be of different sequences, but kernels spread one or two more widely if they know that there are no
// more.
constexpr int32_t kMaxFewSequences = 2;

std::unique_ptr<Graph> record(const Rank& rank, const std::function<void()>& work) {
  work();  // libraries load code and choose kernels on first use, which a recording forbids
  rank.device().synchronize();
  return rank.device().capture(work);
}

}  // namespace

std::vector<int32_t> graph_row_counts(const Capacity& capacity) {
  std::set<int32_t> counts = {capacity.slots, capacity.max_stepping_rows()};
  // Padding reads no experts and no state, so it costs little until the dense products are compute-bound.
  for (int32_t rows = 1; rows < capacity.max_stepping_rows();) {
    counts.insert(rows);
    const auto octave = static_cast<int32_t>(std::bit_floor(static_cast<uint32_t>(rows)));
    rows += std::max(1, octave / (rows < 64 ? 2 : 4));
  }
  return {counts.begin(), counts.end()};
}

StepGraphs::StepGraphs(const Rank& rank) {
  const RankLayout& layout = rank.layout();
  const int32_t slots = layout.capacity.slots;
  const std::vector<Sequence> padding(slots);
  const int32_t no_rows = 0;
  rank.upload<Sequence>(layout.step.target.sequences, padding);
  rank.upload<Sequence>(layout.step.draft.sequences, padding);
  rank.upload<int32_t>(layout.step.row_budget, {&no_rows, 1});

  for (const int32_t rows : graph_row_counts(layout.capacity)) {
    const auto target = [&](int32_t sequences, bool verifies) {
      const StepShape shape{sequences, rows, verifies};
      Halves halves{record(rank, [&rank, shape] { run_target(rank, shape); })};
      if (layout.placement.samples()) halves.sampling = record(rank, [&rank, shape] { run_sampling(rank, shape); });
      return halves;
    };
    if (rows <= slots) decoding_[{rows, rows}] = target(rows, false);
    if (rows > 1 && layout.capacity.max_proposals > 0) {
      const int32_t most = std::min(rows, slots);
      const int32_t fewest = ceil_div(rows, 1 + layout.capacity.max_proposals);
      verifying_[{rows, most}] = target(most, true);
      if (fewest < most && fewest <= kMaxFewSequences) verifying_[{rows, fewest}] = target(fewest, true);
    }
    if (rows <= slots && layout.draft) drafting_[rows] = record(rank, [&rank, rows] { run_draft(rank, rows); });
  }
}

StepShape StepGraphs::pad(const StepShape& shape) const {
  const Targets& recorded = targets(shape.verifies);
  const auto holds = [&](const auto& target) { return target.first.second >= shape.stepping; };
  const auto [rows, sequences] =
      std::find_if(recorded.lower_bound({shape.stepping_rows, 0}), recorded.end(), holds)->first;
  return {sequences, rows, shape.verifies};
}

void StepGraphs::replay_draft(int32_t sequences) const { drafting_.lower_bound(sequences)->second->replay(); }

void StepGraphs::replay_target(const StepShape& padded) const { halves(padded).target->replay(); }

void StepGraphs::replay_sampling(const StepShape& padded) const { halves(padded).sampling->replay(); }

}  // namespace moat
