#include "plan/curve.h"

#include <algorithm>
#include <cmath>

namespace moat::plan {
namespace {

constexpr int32_t kMostUsersWorthPlanning = 2048;
// Limits are on medians, which can lie below the means that a steady state gives.
constexpr double kCeilingMargin = 1.1;

bool is_settled(int32_t passed, int32_t failed) {
  return failed > 0 && failed <= std::max(passed + 1.0, passed * kUserResolution);
}

}  // namespace

bool Limits::allow(const LoadResult& result) const {
  return result.ttft_seconds <= ttft_seconds.value_or(INFINITY) &&
         result.tpot_seconds <= tpot_seconds.value_or(INFINITY);
}

LoadCurve::LoadCurve(Setup setup, const Load& load, const Constants& constants)
    : setup_(std::move(setup)), load_(load), factors_(constants.for_setup(setup_)) {
  check_setup(setup_);
  check_load(setup_, load_);
  memory_ = plan_memory(setup_, load_);
  setup_.tiers = memory_.tiers;
}

int32_t LoadCurve::most_users() const { return std::min(memory_.requests(load_), kMostUsersWorthPlanning); }

LoadResult LoadCurve::at(int32_t users) const {
  Load load = load_;
  load.users = users;
  const Timings timings = simulate(setup_, memory_, load, factors_);
  return {users, 1 / timings.per_token.seconds(factors_), timings.first_token.seconds(factors_),
          timings.between_tokens.seconds(factors_)};
}

std::vector<LoadResult> LoadCurve::sweep() const {
  std::vector<LoadResult> results;
  for (int32_t users = 1; users < most_users(); users *= 2) results.push_back(at(users));
  if (most_users() > 0) results.push_back(at(most_users()));
  return results;
}

std::optional<LoadResult> LoadCurve::highest_within(const Limits& limits, int32_t wanted) const {
  const int32_t most = std::min(most_users(), wanted);
  if (most == 0) return std::nullopt;
  LoadResult low = at(1);
  if (!limits.allow(low)) return std::nullopt;
  // Simulations take long, so they start near the answer, and move in growing strides until it lies between two.
  const Limits without_waiting{limits.tpot_seconds ? std::optional(0.0) : std::nullopt, limits.tpot_seconds};
  int32_t users = ceiling_within(without_waiting, most).users;
  int32_t failed = 0;
  for (double stride = kUserResolution; low.users < most && !is_settled(low.users, failed); stride *= stride) {
    if (failed > 0 && low.users > 1) users = (low.users + failed) / 2;
    users = std::clamp(users, low.users + 1, failed > 0 ? failed - 1 : most);
    if (const LoadResult trial = at(users); limits.allow(trial)) {
      low = trial;
      users = static_cast<int32_t>(std::min<double>(users * stride, most));
    } else {
      failed = users;
      users = static_cast<int32_t>(std::ceil(users / stride));
    }
  }
  return low;
}

LoadResult LoadCurve::ceiling_within(const Limits& limits, int32_t wanted) const {
  const auto steady = [&](int32_t users) {
    return steady_state(setup_, {load_.input_tokens, load_.output_tokens, users}, factors_);
  };
  const double tpot_seconds = limits.tpot_seconds.value_or(INFINITY);
  // By Little's law, a request takes as long as the server needs for one from every user.
  const double request_seconds = limits.ttft_seconds.value_or(INFINITY) + load_.output_tokens * tpot_seconds;
  int32_t low = 1;
  for (int32_t high = std::min(most_users(), wanted) + 1; high - low > 1;) {
    const int32_t users = (low + high) / 2;
    const SteadyState state = steady(users);
    const bool may_pass = state.decoding_seconds <= kCeilingMargin * tpot_seconds &&
                          state.per_token_seconds * users * load_.output_tokens <= kCeilingMargin * request_seconds;
    (may_pass ? low : high) = users;
  }
  return {low, 1 / steady(low).per_token_seconds};
}

std::optional<double> LoadCurve::dollars_per_million_tokens(const LoadResult& result) const {
  if (!setup_.gpu.dollars_per_hour) return std::nullopt;
  return *setup_.gpu.dollars_per_hour * setup_.gpus() / 3600 / result.output_tokens_per_second * 1e6;
}

}  // namespace moat::plan
