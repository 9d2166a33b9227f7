#include "loadgen/load_search.h"

#include <algorithm>
#include <cmath>

namespace moat::loadgen {
namespace {

constexpr double kPrecision = 0.1;
constexpr size_t kMaxMissesWithNoneMet = 6;  // for rates, which have no least value

}  // namespace

void LoadSearch::record(const Load& load, bool meets_limits) { (meets_limits ? met_ : missed_).push_back(load); }

double LoadSearch::lowest_miss() const {
  return missed_.empty() ? HUGE_VAL : std::ranges::min(missed_, {}, &Load::level).level();
}

std::optional<Load> LoadSearch::best() const {
  std::optional<Load> best;
  for (const Load& load : met_) {
    if (load.level() < lowest_miss() && (!best || load.level() > best->level())) best = load;
  }
  return best;
}

std::optional<Load> LoadSearch::next() const {
  const Load& sample = (met_.empty() ? missed_ : met_).front();
  const double low = best().value_or(Load{}).level();
  const double high = lowest_miss();
  if (sample == Load{} || high - low <= kPrecision * low) return std::nullopt;
  if (sample.request_rate && low == 0 && missed_.size() >= kMaxMissesWithNoneMet) return std::nullopt;

  const double level = std::min(missed_.empty() ? 2 * low : (low + high) / 2, highest_level_);
  const Load load = sample.concurrency ? Load{.concurrency = static_cast<int32_t>(level)} : Load{.request_rate = level};
  return load.level() > low ? std::optional(load) : std::nullopt;
}

}  // namespace moat::loadgen
