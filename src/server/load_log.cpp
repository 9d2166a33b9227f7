#include "server/load_log.h"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "server/metrics.h"

namespace moat {

std::optional<std::string> describe_load(const SchedulerStats& before, const SchedulerStats& after, double seconds) {
  const auto gain = [&](int64_t SchedulerStats::* sum) { return static_cast<double>(after.*sum - before.*sum); };
  if (gain(&SchedulerStats::steps) == 0 && after.running + after.waiting == 0) return std::nullopt;

  const double prompt_tokens = gain(&SchedulerStats::prompt_tokens);
  std::string line = fmt::format("{} running, {} waiting, cache {:.1f}% full; {:.0f} prompt and {:.1f} output tokens/s",
                                 after.running, after.waiting, 100 * cache_usage(after), prompt_tokens / seconds,
                                 gain(&SchedulerStats::generated_tokens) / seconds);
  if (prompt_tokens > 0) {
    line += fmt::format("; {:.0f}% prefix hits", 100 * gain(&SchedulerStats::cached_prompt_tokens) / prompt_tokens);
  }
  if (const double rounds = gain(&SchedulerStats::verify_rounds); rounds > 0) {
    const double accepted = gain(&SchedulerStats::accepted_tokens);
    line += fmt::format("; {:.2f} tokens a round, {:.0f}% of proposals accepted", 1 + accepted / rounds,
                        100 * accepted / gain(&SchedulerStats::proposed_tokens));
  }
  if (const double preemptions = gain(&SchedulerStats::preemptions); preemptions > 0) {
    line += fmt::format("; {:.0f} preempted", preemptions);
  }
  return line;
}

std::jthread start_load_log(const Generator& generator, std::chrono::duration<double> period) {
  return std::jthread([&generator, period](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    SchedulerStats before = generator.stats().scheduler;
    while (!stopped.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      const SchedulerStats after = generator.stats().scheduler;
      if (const auto line = describe_load(std::exchange(before, after), after, period.count())) {
        log::info("{}{}", generator.model().is_rehearsal ? "Rehearsal: " : "", *line);
      }
    }
  });
}

}  // namespace moat
