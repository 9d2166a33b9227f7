#include "sched/acceptance.h"

#include <algorithm>
#include <cmath>

namespace moat {
namespace {

// Until a bin has seen about this many proposals, it goes by how honest the drafter is overall.
constexpr double kPriorProposals = 8;

}  // namespace

double GainCurve::at(double proposals) const {
  const double place = proposals * kPointsPerProposal;
  const size_t below = std::min(static_cast<size_t>(place), points.size() - 2);
  return std::lerp(points[below], points[below + 1], place - static_cast<double>(below));
}

int Calibration::bin_of(float chance) { return static_cast<int>(std::min(chance * kBins, kBins - 1.0F)); }

void Calibration::observe(Survival claimed, std::span<const Outcome> outcomes, double kept_share) {
  for (Tally& bin : verified_) bin = {bin.proposals * kept_share, bin.claimed * kept_share, bin.accepted * kept_share};
  for (int32_t i = 0; i < claimed.rows; ++i) {
    if (outcomes[i].token_count == 0) continue;
    for (int32_t j = 0; j < outcomes[i].proposed; ++j) {
      const float chance = claimed.at(i, j);
      if (!(chance > 0)) break;
      Tally& bin = verified_[bin_of(chance)];
      bin.proposals += 1;
      bin.claimed += chance;
      bin.accepted += j + 1 < outcomes[i].token_count ? 1 : 0;
    }
  }
}

GainCurve Calibration::gains(Survival claimed) const {
  std::array<Tally, kBins> offered;
  for (int32_t i = 0; i < claimed.rows; ++i) {
    for (int32_t j = 0; j < claimed.cols && claimed.at(i, j) > 0; ++j) {
      Tally& bin = offered[bin_of(claimed.at(i, j))];
      bin.proposals += 1;
      bin.claimed += claimed.at(i, j);
    }
  }
  Tally overall = {.claimed = 1, .accepted = 1};
  for (const Tally& bin : verified_) {
    overall.claimed += bin.claimed;
    overall.accepted += bin.accepted;
  }

  // The bins, likeliest first, are the curve's straight pieces.
  GainCurve curve;
  size_t point = 0;
  double proposals = 0;
  double gain = 0;
  for (int b = kBins - 1; b >= 0; --b) {
    if (offered[b].proposals == 0) continue;
    const double prior = std::min(1.0, offered[b].claimed / offered[b].proposals * overall.accepted / overall.claimed);
    const double chance =
        (verified_[b].accepted + kPriorProposals * prior) / (verified_[b].proposals + kPriorProposals);
    const double width = offered[b].proposals / claimed.rows;
    for (; point < curve.points.size(); ++point) {
      const double into_bin = static_cast<double>(point) / GainCurve::kPointsPerProposal - proposals;
      if (into_bin > width) break;
      curve.points[point] = gain + chance * into_bin;
    }
    proposals += width;
    gain += chance * width;
  }
  std::fill(curve.points.begin() + point, curve.points.end(), gain);
  return curve;
}

}  // namespace moat
