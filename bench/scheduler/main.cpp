// The scheduler's own processor time for each step, with 256 streams and a fake executor whose time is left out.
#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "sched/support/rig.h"

namespace moat::fake {
namespace {

constexpr int kStreams = 256;
constexpr int kWarmUpSteps = 300;
constexpr int kSteps = 1000;

struct Workload {
  const char* name;
  SpeculationConfig speculation;
  int queued = 0;
};

// Requests of 1,024 tokens in and 200 to 600 out, each replaced as it ends.
std::vector<double> step_microseconds(const Workload& workload) {
  SchedulerConfig config = k3_config(2048);
  config.speculation = workload.speculation;
  Scheduler scheduler(config);
  FakeExecutor executor(config, {.checks_every_read = false});
  std::vector<double> times;
  uint64_t added = 0;
  for (int step = -kWarmUpSteps; step < kSteps; ++step) {
    const SchedulerStats stats = scheduler.stats();
    for (int64_t count = stats.running + stats.waiting; count < kStreams + workload.queued; ++count, ++added) {
      scheduler.add(RequestId{added}, request_of(random_tokens(added, 1024), 200 + scramble(added) % 400));
    }
    std::clock_t start = std::clock();
    const std::optional<StepPlan> plan = scheduler.next_plan();
    std::clock_t spent = std::clock() - start;
    executor.submit(plan.value());
    const StepResult result = executor.poll(true).value();
    start = std::clock();
    scheduler.complete(result);
    spent += std::clock() - start;
    if (step >= 0) times.push_back(1e6 * static_cast<double>(spent) / CLOCKS_PER_SEC);
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace
}  // namespace moat::fake

int main() {
  using namespace moat;
  using namespace moat::fake;
  SpeculationConfig lookup = draft_of_seven(true);
  lookup.source = ProposalSource::kPromptLookup;
  const Workload workloads[] = {{"plain", {}},
                                {"plain, 10,000 queued", {}, 10'000},
                                {"draft model", draft_of_seven(true)},
                                {"prompt lookup", lookup}};
  fmt::print("{:<22}{:>11}{:>11}\n", "us a step", "median", "99th");
  for (const Workload& workload : workloads) {
    const std::vector<double> times = step_microseconds(workload);
    fmt::print("{:<22}{:>11.1f}{:>11.1f}\n", workload.name, times[kSteps / 2], times[kSteps * 99 / 100]);
  }
}
