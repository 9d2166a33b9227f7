#include "store/expert_costs.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

namespace moat {

int32_t split_jobs(std::span<ExpertJob> jobs, const ExpertCosts& costs) {
  const auto cpu_seconds = [&](const ExpertJob& job) { return costs.on_cpu(static_cast<double>(job.rows.size())); };
  double link_seconds = 0;
  std::vector<double> node_seconds(costs.nodes);
  for (const ExpertJob& job : jobs) {
    job.must_copy ? link_seconds += costs.copy : node_seconds[job.node] += cpu_seconds(job);
  }

  // A copy costs the same for any number of rows, so the busiest node gives up its expert with the most.
  std::ranges::sort(jobs, std::greater{},
                    [](const ExpertJob& job) { return std::tuple(job.rows.size(), job.uses, -job.key); });
  for (;;) {
    const auto busiest = std::ranges::max_element(node_seconds);
    const auto job = std::ranges::find_if(
        jobs, [&](const ExpertJob& one) { return !one.must_copy && one.node == busiest - node_seconds.begin(); });
    if (job == jobs.end() || link_seconds + costs.copy >= *busiest) break;
    job->must_copy = true;
    link_seconds += costs.copy;
    *busiest -= cpu_seconds(*job);
  }
  std::ranges::stable_sort(jobs, {}, [](const ExpertJob& job) { return job.must_copy ? -1 : job.node; });
  return static_cast<int32_t>(std::ranges::count_if(jobs, &ExpertJob::must_copy));
}

double cold_seconds(const ExpertSet& set, ExpertSlots slots, const ExpertCosts& costs, double rows) {
  const double used_share = 1 - std::pow(1 - 1.0 * set.chosen / set.per_layer, rows);
  if (used_share <= 0) return 0;
  const double rows_each = rows * set.chosen / (used_share * set.per_layer);
  const double per_second = 1 / costs.copy + costs.nodes / costs.on_cpu(rows_each);
  return used_share * std::max((set.total() - slots.gpu) / per_second, slots.only_on_disk(set) * costs.disk);
}

}  // namespace moat
