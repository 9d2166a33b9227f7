#pragma once

#include <map>

#include "engine/step_program.h"

namespace moat {

// The row counts to which steps without prefill are padded, ascending.
std::vector<int32_t> graph_row_counts(const Capacity& capacity);

// A graph for every step without prefill. The draft and the target have their own, so that their sizes add up instead
// of multiplying. So has sampling, so that masks can come before it and cost nothing in a step that has none.
class StepGraphs {
 public:
  explicit StepGraphs(const Rank& rank);

  // The smallest recorded shape that holds `shape`.
  StepShape pad(const StepShape& shape) const;
  int32_t pad_draft(int32_t sequences) const { return drafting_.lower_bound(sequences)->first; }

  // The buffers must hold padding up to the padded shape.
  void replay_draft(int32_t sequences) const;
  void replay_target(const StepShape& padded) const;
  void replay_sampling(const StepShape& padded) const;

 private:
  struct Halves {
    std::unique_ptr<Graph> target;
    std::unique_ptr<Graph> sampling;  // null in a stage that does not sample
  };

  // By rows, and then by sequences.
  using Targets = std::map<std::pair<int32_t, int32_t>, Halves>;

  const Targets& targets(bool verifies) const { return verifies ? verifying_ : decoding_; }
  const Halves& halves(const StepShape& padded) const {
    return targets(padded.verifies).at({padded.stepping_rows, padded.stepping});
  }

  std::map<int32_t, std::unique_ptr<Graph>> drafting_;
  Targets decoding_;
  Targets verifying_;
};

}  // namespace moat
