#include "ops/probe/cutoff_check.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

// Of a mass, which is an fp32 sum of many approximate exponentials.
constexpr double kSlack = 3e-5;

float kth_largest(std::span<const float> logits, int32_t k) {
  std::vector<float> values(logits.begin(), logits.end());
  std::nth_element(values.begin(), values.begin() + k - 1, values.end(), std::greater<>());
  return values[k - 1];
}

}  // namespace

Fault check_cutoff(std::span<const float> logits, const Sampler& sampler, const Cutoff& cutoff) {
  const float best = std::ranges::max(logits);
  if (cutoff.max_logit != best) return fmt::format("max_logit is {}, not {}", cutoff.max_logit, best);
  if (!(cutoff.min_logit <= best)) return fmt::format("min_logit is {}, which keeps nothing", cutoff.min_logit);

  float last_kept = best;
  float first_dropped = -kInfinity;
  for (const float logit : logits) {
    if (logit < cutoff.min_logit) {
      first_dropped = std::max(first_dropped, logit);
    } else if (logit > -kInfinity) {
      last_kept = std::min(last_kept, logit);
    }
  }
  if (sampler.is_greedy()) {
    if (last_kept == best && cutoff.mass == 1) return std::nullopt;
    return fmt::format("a greedy row keeps {} under {}, with a mass of {}", last_kept, best, cutoff.mass);
  }

  const auto weight = [&](float logit) { return std::exp((double{logit} - best) / sampler.temperature); };
  const float last_of_top_k = sampler.top_k > 0 ? kth_largest(logits, sampler.top_k) : -kInfinity;
  double top_k_mass = 0;
  double kept_mass = 0;
  double mass_before_last = 0;
  for (const float logit : logits) {
    const double share = logit >= last_of_top_k ? weight(logit) : 0;
    top_k_mass += share;
    if (logit >= last_kept) kept_mass += share;
    if (logit > last_kept) mass_before_last += share;
  }
  const double wanted_mass = sampler.top_p * top_k_mass;

  if (last_kept < last_of_top_k) return fmt::format("{} is kept, but top_k ends at {}", last_kept, last_of_top_k);
  if (mass_before_last > wanted_mass * (1 + kSlack)) return fmt::format("{} is kept, past top_p", last_kept);
  if (weight(last_kept) < sampler.min_p * (1 - kSlack)) return fmt::format("{} is kept, under min_p", last_kept);
  const bool is_drop_due = first_dropped < last_of_top_k || weight(first_dropped) <= sampler.min_p * (1 + kSlack) ||
                           (sampler.top_p < 1 && kept_mass >= wanted_mass * (1 - kSlack));
  if (!is_drop_due) return fmt::format("{} is dropped, though every filter keeps it", first_dropped);
  if (!(std::abs(cutoff.mass - kept_mass) <= kSlack * kept_mass)) {
    return fmt::format("mass is {}, not {}", cutoff.mass, kept_mass);
  }
  return std::nullopt;
}

}  // namespace moat::probe
