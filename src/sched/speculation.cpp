#include "sched/speculation.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace moat {
namespace {

// The weight that past rounds keep at each step, and the least that they keep across a gap between probes.
constexpr double kKeptShare = 0.97;
constexpr double kMinKeptShare = 0.6;
// While speculation does not pay, probes may take this share of the time.
constexpr double kProbeShare = 0.005;

// Speculation is not given up on before this many rounds have been seen.
constexpr int64_t kTrialRounds = 24;
// An option is taken to be this many standard deviations faster than estimated, so that one which may be the best is
// tried, and measured.
constexpr double kOptimism = 2;

}  // namespace

int32_t SpeculationPolicy::choose_total(StepLoad load, int32_t offered) {
  load.runs_draft = true;
  return choose(load, offered, recent_gains_);
}

std::vector<int32_t> SpeculationPolicy::choose_each(const StepLoad& load, Survival claimed) {
  // In the order in which place_proposals takes a draft model's.
  std::vector<std::tuple<float, int32_t, int32_t>> offers;
  for (int32_t i = 0; i < claimed.rows; ++i) {
    for (int32_t j = 0; j < claimed.cols && claimed.at(i, j) > 0; ++j) offers.emplace_back(-claimed.at(i, j), j, i);
  }
  const int32_t total = choose(load, static_cast<int32_t>(offers.size()), calibration_.gains(claimed));
  std::nth_element(offers.begin(), offers.begin() + total, offers.end());
  std::vector<int32_t> counts(claimed.rows);
  for (const auto& [chance, proposal, sequence] : std::span(offers).first(total)) ++counts[sequence];
  return counts;
}

void SpeculationPolicy::observe(Survival claimed, std::span<const Outcome> outcomes) {
  const double kept_share = std::max(kMinKeptShare, std::pow(kKeptShare, std::exchange(steps_since_observed_, 0)));
  calibration_.observe(claimed, outcomes, kept_share);
  const GainCurve gains = calibration_.gains(claimed);
  rounds_seen_ += claimed.rows;
  recent_weight_ = recent_weight_ * kept_share + 1;
  for (size_t i = 0; i < gains.points.size(); ++i) {
    recent_gains_.points[i] = std::lerp(recent_gains_.points[i], gains.points[i], 1 / recent_weight_);
  }
}

int32_t SpeculationPolicy::choose(StepLoad load, int32_t offered, const GainCurve& gains) {
  ++steps_since_observed_;
  const int32_t most = std::min(offered, config_.max_stepping_rows - load.sequences);
  if (most <= 0) return 0;
  if (!config_.trims) return most;

  struct Option {
    int32_t proposals = 0;
    double seconds = 0;
    double tokens_per_second = 0;
  };
  const auto weigh = [&](const StepLoad& step) {
    // Prompts cost the same whichever step they ride in, so their rows are no part of the choice.
    const CostModel::Estimate time = costs_.estimate(step);
    const double seconds = time.seconds - time.prefill_seconds;
    const double tokens = 1 + gains.at(static_cast<double>(step.proposals) / step.sequences);
    return Option{step.proposals, seconds, tokens / seconds * (1 + kOptimism * time.relative_error)};
  };

  Option best;
  const int32_t stride = ceil_div(load.sequences, GainCurve::kPointsPerProposal);
  while (load.proposals < most) {
    load.proposals = std::min(most, fill_graph(load, load.proposals + stride));
    const Option option = weigh(load);
    if (option.tokens_per_second > best.tokens_per_second) best = option;
  }
  load.proposals = 0;
  load.runs_draft = false;
  const Option plain = weigh(load);

  plain_seconds_ += plain.seconds;
  const bool probes = rounds_seen_ < kTrialRounds || plain_seconds_ * kProbeShare >= best.seconds - plain.seconds;
  if (plain.tokens_per_second >= best.tokens_per_second && !probes) return 0;
  plain_seconds_ = 0;
  return best.proposals;
}

int32_t SpeculationPolicy::fill_graph(const StepLoad& load, int32_t proposals) const {
  const auto graph = std::ranges::lower_bound(config_.graph_rows, load.sequences + proposals);
  return load.prefill_rows > 0 || graph == config_.graph_rows.end() ? proposals : *graph - load.sequences;
}

}  // namespace moat
