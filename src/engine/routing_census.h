#pragma once

#include "engine/download.h"
#include "engine/rank.h"

namespace moat {

// Counts the distinct experts that a rehearsal's decode steps read. Random weights could send every row to the same
// few, which would flatter its speed.
class RoutingCensus {
 public:
  RoutingCensus(const Rank& rank, const KimiConfig& model);

  // After a step without prefill has been queued. It samples only a few, and a few layers of each, to cost little.
  void sample(int32_t rows);
  // Counts a sample that has arrived.
  void collect();

  // Sums over the sampled steps and layers.
  double distinct_experts() const { return distinct_experts_; }
  double even_distinct_experts() const { return even_distinct_experts_; }

 private:
  std::span<const Matrix<int32_t>> layers_;
  KimiConfig::Moe moe_;
  Download<int32_t> choices_;
  std::unique_ptr<Event> arrived_;
  int32_t pending_rows_ = 0;
  int64_t steps_ = 0;
  int64_t next_layer_ = 0;
  double distinct_experts_ = 0;
  double even_distinct_experts_ = 0;
};

}  // namespace moat
