#include "plan/curve.h"

#include <algorithm>
#include <cmath>

namespace moat::plan {
namespace {

constexpr double kUserResolution = 1.1;
constexpr int32_t kMostUsersWorthPlanning = 2048;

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
}

int32_t LoadCurve::most_users() const { return std::min(memory_.requests(load_), kMostUsersWorthPlanning); }

LoadResult LoadCurve::simulate_with(int32_t proposals, int32_t users) const {
  Setup setup = setup_;
  setup.proposals = proposals;
  Load load = load_;
  load.users = users;
  const Timings timings = simulate(setup, memory_, load, factors_);
  return {users, 1 / timings.per_token.seconds(factors_), timings.first_token.seconds(factors_),
          timings.between_tokens.seconds(factors_)};
}

LoadResult LoadCurve::at(int32_t users) const {
  LoadResult best = simulate_with(setup_.proposals, users);
  if (setup_.engine != EngineKind::kMoat || setup_.accept_length) return best;
  // moat verifies fewer proposals when that is quicker.
  for (int32_t proposals = setup_.proposals; proposals > 0;) {
    proposals /= 2;
    const LoadResult trimmed = simulate_with(proposals, users);
    if (trimmed.output_tokens_per_second <= best.output_tokens_per_second) break;
    best = trimmed;
  }
  return best;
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
  // Large loads take longest to simulate, so the search comes at the limit from below.
  int32_t failed = 0;
  while (low.users < most && (failed == 0 || failed > std::max(low.users + 1.0, low.users * kUserResolution))) {
    const bool is_unlimited = !limits.ttft_seconds && !limits.tpot_seconds;
    const int32_t further = is_unlimited ? most : std::min(4 * low.users, most);
    const LoadResult trial = at(failed == 0 ? further : (low.users + failed) / 2);
    if (limits.allow(trial)) {
      low = trial;
    } else {
      failed = trial.users;
    }
  }
  return low;
}

std::optional<double> LoadCurve::dollars_per_million_tokens(const LoadResult& result) const {
  if (!setup_.gpu.dollars_per_hour) return std::nullopt;
  return *setup_.gpu.dollars_per_hour * setup_.gpus() / 3600 / result.output_tokens_per_second * 1e6;
}

}  // namespace moat::plan
