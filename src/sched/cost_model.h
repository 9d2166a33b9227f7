#pragma once

#include <array>
#include <cstdint>

#include "sched/step_cost.h"

namespace moat {

// The work in a step.
struct StepLoad {
  int32_t sequences = 0;      // stepping ones
  int64_t cached_tokens = 0;  // their contexts, summed
  int32_t proposals = 0;
  bool runs_draft = false;
  int32_t prefill_rows = 0;
  double prefill_pairs = 0;  // the tokens that each prefill row attends to, summed
  int64_t chunk_tokens = 0;  // the contexts of the chunks, summed

  StepLoad with_chunk(int32_t context, int32_t rows) const;
};

// A StepCost, corrected by measured times. Each of its terms has a factor, whose logarithm is tracked by an extended
// Kalman filter. So a few kinds of step teach it the cost of the others, and it knows which it is unsure of.
class CostModel {
 public:
  struct Estimate {
    double seconds = 0;
    double prefill_seconds = 0;  // the part that prefill rows would cost in any step
    double relative_error = 0;   // one standard deviation
  };

  explicit CostModel(const StepCost& cost);

  Estimate estimate(const StepLoad& load) const;
  // What a large step pays however few rows it has: the launches, and one reading of the weights.
  double overhead_seconds() const;
  void observe(const StepLoad& load, double seconds);

 private:
  // Steps with prefill use other kernels and no graph, so they have factors of their own.
  enum Term {
    kFixed,
    kExperts,
    kSteppingRows,
    kSequences,
    kCachedTokens,
    kVerifyPairs,
    kDraft,
    kPrefillFixed,
    kPrefillRows,
    kPrefillPairs,
    kTerms
  };
  using Vector = std::array<double, kTerms>;

  Vector term_seconds(const StepLoad& load) const;
  Vector times_covariance(const Vector& vector) const;

  StepCost cost_;
  Vector factors_;
  std::array<Vector, kTerms> covariance_;
};

}  // namespace moat
