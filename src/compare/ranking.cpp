#include "compare/ranking.h"

#include <fmt/core.h>

#include <algorithm>

namespace moat::compare {
namespace {

Workload usual_workload(const std::vector<Deployment>& deployments) {
  // One that states no lengths is like every other, and would hide their differences.
  const auto support = [&](const Deployment& own) {
    const Workload& workload = own.setup.workload;
    const auto is_like = [&](const Deployment& other) { return other.setup.workload.is_like(workload); };
    return std::tuple(workload.input_tokens && workload.output_tokens, !workload.model.empty(),
                      std::ranges::count_if(deployments, is_like));
  };
  return std::ranges::max_element(deployments, {}, support)->setup.workload;
}

Standing stand(const Deployment& deployment, const PriceList& list, const Limits& limits) {
  Standing standing{.cost = list.find(deployment.setup)};
  for (const LoadPoint& point : deployment.points) {
    const bool is_higher = !standing.point || point.output_tok_s > standing.point->output_tok_s;
    if (is_higher && limits.admit(point)) standing.point = point;
  }
  if (standing.point && standing.cost) {
    standing.tok_s_per_dollar = standing.point->output_tok_s * standing.cost->utilization /
                                standing.cost->per_hour(deployment.setup.hardware.gpus);
  }
  return standing;
}

// A rival on the same GPU would get the same new price. One with a like workload is the best yardstick.
std::optional<BreakEven> break_even(const Report& report, const Standing& own, const std::vector<Standing>& standings) {
  const auto hardware = [&](const Standing& standing) {
    return report.deployments[standing.deployment].setup.hardware;
  };
  const auto best_at = [&](const Workload& workload) {
    return std::ranges::find_if(standings, [&](const Standing& other) {
      return other.is_ranked() && report.deployments[other.deployment].setup.workload.is_like(workload) &&
             gpu_key(hardware(other).gpu) != gpu_key(hardware(own).gpu);
    });
  };
  auto rival = best_at(report.deployments[own.deployment].setup.workload);
  if (rival == standings.end()) rival = best_at(report.workload);
  if (!own.point || rival == standings.end()) return std::nullopt;
  const Cost cost = own.cost.value_or(Cost{});
  const double dollars_per_hour = own.point->output_tok_s * cost.utilization / rival->tok_s_per_dollar;
  const double price = cost.price_for(hardware(own).gpus, dollars_per_hour);
  return BreakEven{price, price / rival->cost->per_gpu_hour, rival->deployment};
}

Ranking rank(const Report& report, const PriceList& list, const Limits& limits) {
  std::vector<Standing> standings;
  for (size_t i = 0; i < report.deployments.size(); ++i) {
    standings.emplace_back(stand(report.deployments[i], list, limits)).deployment = i;
  }
  std::ranges::sort(standings, {},
                    [](const Standing& own) { return std::pair(-own.tok_s_per_dollar, own.deployment); });
  for (Standing& standing : standings) standing.break_even = break_even(report, standing, standings);
  return {list.name, limits, std::move(standings)};
}

void note_missing_prices(Report& report) {
  for (const Ranking& ranking : report.rankings) {
    for (const Standing& standing : ranking.standings) {
      const std::string& gpu = report.deployments[standing.deployment].setup.hardware.gpu;
      std::string note = fmt::format("{0} lacks a price: give --price \"{0}=DOLLARS\".", gpu);
      if (!standing.cost && std::ranges::count(report.notes, note) == 0) report.notes.push_back(std::move(note));
    }
  }
}

}  // namespace

bool Limits::admit(const LoadPoint& point) const {
  if (max_ttft_ms && !(point.ttft_ms && *point.ttft_ms <= *max_ttft_ms)) return false;
  return !min_user_tok_s || point.user_tok_s() >= min_user_tok_s;
}

Report make_report(Results results, const std::vector<PriceList>& lists, const Limits& limits) {
  const Workload workload = usual_workload(results.deployments);
  Report report{std::move(results.deployments), workload, {}, std::move(results.notes)};
  for (const PriceList& list : lists) {
    report.rankings.push_back(rank(report, list, {}));
    if (limits.any()) report.rankings.push_back(rank(report, list, limits));
  }
  note_missing_prices(report);
  return report;
}

}  // namespace moat::compare
