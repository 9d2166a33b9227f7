#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "loadgen/summary.h"

namespace moat::loadgen {
namespace {

constexpr double kMaxBusyShare = 0.8;
constexpr double kMaxLatenessSeconds = 0.02;
constexpr double kMaxLengthError = 0.03;
constexpr double kMaxChanceHitRate = 0.1;

// The sum of what came, over the sum of what was wanted, for the requests that wanted a known number.
double length_ratio(const RunRecord& record, int64_t Outcome::* got, int64_t Outcome::* wanted) {
  double got_sum = 0;
  double wanted_sum = 0;
  for (const Outcome& outcome : record.outcomes) {
    if (outcome.failure || !outcome.has_usage || outcome.*wanted == 0) continue;
    got_sum += static_cast<double>(outcome.*got);
    wanted_sum += static_cast<double>(outcome.*wanted);
  }
  return wanted_sum > 0 ? got_sum / wanted_sum : 1;
}

}  // namespace

std::vector<std::string> find_warnings(const Summary& summary, const RunRecord& record, const Workload& workload,
                                       const Dialect& dialect) {
  std::vector<std::string> warnings;
  const auto warn_if = [&](bool condition, std::string text) {
    if (condition) warnings.push_back(std::move(text));
  };
  warn_if(record.peak_busy_share > kMaxBusyShare,
          fmt::format("moat bench was the bottleneck, at {:.0f}% of a core; share the load among several copies",
                      100 * record.peak_busy_share));
  warn_if(!summary.load.concurrency && record.mean_lateness_seconds > kMaxLatenessSeconds,
          fmt::format("moat bench was the bottleneck, sending {:.0f} ms late on average; give it a core of its own",
                      1e3 * record.mean_lateness_seconds));
  for (const auto& [kind, errors] : summary.errors) {
    warnings.push_back(
        fmt::format("{} of {} requests failed with {}", errors.count, record.outcomes.size(), errors.example));
  }
  if (summary.completed == 0 || !summary.is_complete) return warnings;

  warn_if(std::ranges::any_of(record.outcomes, [](const Outcome& o) { return !o.failure && !o.has_usage; }),
          "the server sent no usage, so each chunk counts as one token and prompt lengths are unchecked");
  const double input_ratio = length_ratio(record, &Outcome::input_tokens, &Outcome::wanted_input_tokens);
  warn_if(std::abs(input_ratio - 1) > kMaxLengthError,
          fmt::format("prompts had {:.0f}% of the tokens asked for; --api token-ids is exact", 100 * input_ratio));
  const double output_ratio = length_ratio(record, &Outcome::output_tokens, &Outcome::wanted_output_tokens);
  warn_if(std::abs(output_ratio - 1) > kMaxLengthError,
          fmt::format("replies had {:.0f}% of the tokens asked for, as the server does not honour ignore_eos",
                      100 * output_ratio));
  const double template_share = dialect.template_tokens / summary.per_request(summary.input_tokens);
  warn_if(!workload.shares_prefixes() && summary.cache_hit_rate > kMaxChanceHitRate + template_share,
          "much of the input was cached, though these prompts share no prefix; is another client using the server?");
  if (summary.is_cold_prefill) return warnings;

  warn_if(!summary.steady_output_rate && summary.load.concurrency != 1,
          "the run was mostly ramp and drain; raise --requests");
  warn_if(summary.accept_length && !workload.has_real_text(),
          "acceptance on made-up prompts says little of real ones; try --sharegpt");
  warn_if(!summary.ttfa_ms, "no reply got past its reasoning, so there is no time to the first answer token");
  return warnings;
}

}  // namespace moat::loadgen
