#pragma once

#include <array>
#include <span>

#include "ops/step.h"

namespace moat {

// The accepted tokens to expect of a sequence, by how many proposals are verified for each on average, when the
// likeliest of the whole batch go first.
struct GainCurve {
  static constexpr int kPointsPerProposal = 4;
  std::array<double, kMaxProposals * kPointsPerProposal + 1> points = {};

  double at(double proposals) const;
};

// The chances that a drafter gives its proposals of surviving: [sequence, proposal].
using Survival = Matrix<const float>;

// Learns how often proposals are really accepted, for each range of the chance that their drafter claims.
class Calibration {
 public:
  // What was learnt before keeps this share of its weight.
  void observe(Survival claimed, std::span<const Outcome> outcomes, double kept_share);
  GainCurve gains(Survival claimed) const;

 private:
  static constexpr int kBins = 32;

  struct Tally {
    double proposals = 0;
    double claimed = 0;
    double accepted = 0;
  };

  static int bin_of(float chance);

  std::array<Tally, kBins> verified_;
};

}  // namespace moat
