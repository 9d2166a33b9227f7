#include "loadgen/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moat::loadgen {
namespace {

constexpr double kMinSteadyShare = 0.25;  // of the run's time

using Successes = std::vector<const Outcome*>;

template <typename Measure>
std::optional<Spread> spread_over(const Successes& outcomes, Measure measure) {
  std::vector<double> values;
  for (const Outcome* outcome : outcomes) {
    if (const std::optional<double> value = std::invoke(measure, *outcome)) values.push_back(*value);
  }
  return spread_of(std::move(values));
}

std::optional<double> only_if(bool condition, double value) { return condition ? std::optional(value) : std::nullopt; }

// Tokens after the first chunk are taken to come evenly.
double tokens_by(const Outcome& outcome, double time) {
  const double first = outcome.first_token.value_or(outcome.last_token);
  if (time >= outcome.last_token) return static_cast<double>(outcome.output_tokens);
  if (time < first) return 0;
  return std::lerp(outcome.first_chunk_tokens, outcome.output_tokens, (time - first) / (outcome.last_token - first));
}

std::optional<double> steady_output_rate(const RunRecord& record, const Successes& outcomes) {
  if (outcomes.empty()) return std::nullopt;
  const double start = outcomes.front()->ended;
  const double end = record.last_session_started;
  if (end - start <= kMinSteadyShare * (record.ended - record.started)) return std::nullopt;
  double tokens = 0;
  for (const Outcome* outcome : outcomes) tokens += tokens_by(*outcome, end) - tokens_by(*outcome, start);
  return tokens / (end - start);
}

bool is_within(const Outcome& outcome, const LatencyLimits& limits) {
  return !outcome.failure && outcome.ttft_ms() <= limits.ttft_ms.value_or(HUGE_VAL) &&
         outcome.tpot_ms().value_or(0) <= limits.tpot_ms.value_or(HUGE_VAL) &&
         outcome.e2e_ms() <= limits.e2e_ms.value_or(HUGE_VAL);
}

void add_latencies(const Successes& outcomes, Summary& summary) {
  summary.ttft_ms = spread_over(outcomes, &Outcome::ttft_ms);
  summary.tpot_ms = spread_over(outcomes, &Outcome::tpot_ms);
  summary.e2e_ms = spread_over(outcomes, &Outcome::e2e_ms);
  summary.ttfa_ms = spread_over(outcomes, [](const Outcome& o) {
    return o.first_answer ? std::optional(1e3 * (*o.first_answer - o.sent)) : std::nullopt;
  });
  summary.user_rate = spread_over(outcomes, [](const Outcome& o) {
    const std::optional<double> tpot_ms = o.tpot_ms();
    return tpot_ms ? std::optional(1e3 / *tpot_ms) : std::nullopt;
  });
  summary.long_ttft_ms = spread_over(outcomes, [](const Outcome& o) { return only_if(o.is_long, o.ttft_ms()); });
  if (summary.long_ttft_ms) {
    summary.short_ttft_ms = spread_over(outcomes, [](const Outcome& o) { return only_if(!o.is_long, o.ttft_ms()); });
  }
}

std::optional<double> value_of(const ServerMetrics& metrics, std::string_view name) {
  const auto found = metrics.find(name);
  return found == metrics.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<Spread> spread_of(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  const auto at = [&](double share) {
    const double rank = share * static_cast<double>(values.size() - 1);
    const auto below = static_cast<size_t>(rank);
    return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], rank - std::floor(rank));
  };
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  return Spread{mean, values.front(), at(0.5), at(0.9), at(0.99), values.back()};
}

Summary summarize(const RunRecord& record, const LatencyLimits& limits, const Endpoint& endpoint) {
  Summary summary{.is_complete = !record.was_interrupted, .seconds = record.ended - record.started};
  Successes successes;
  std::optional<int64_t> cached_tokens;
  int64_t within_limits = 0;
  for (const Outcome& outcome : record.outcomes) {
    if (outcome.failure) {
      ++summary.failed;
      ErrorCount& errors = summary.errors[outcome.failure.kind];
      if (errors.count++ == 0) errors.example = endpoint.describe(outcome.failure);
      continue;
    }
    successes.push_back(&outcome);
    summary.input_tokens += outcome.input_tokens;
    summary.output_tokens += outcome.output_tokens;
    if (outcome.cached_tokens) cached_tokens = cached_tokens.value_or(0) + *outcome.cached_tokens;
    if (is_within(outcome, limits)) ++within_limits;
  }
  summary.completed = std::ssize(successes);
  if (cached_tokens && summary.input_tokens > 0) {
    summary.cache_hit_rate = static_cast<double>(*cached_tokens) / static_cast<double>(summary.input_tokens);
  }
  if (limits && !record.outcomes.empty()) {
    summary.share_within_limits = static_cast<double>(within_limits) / static_cast<double>(record.outcomes.size());
  }
  if (summary.is_complete) summary.steady_output_rate = steady_output_rate(record, successes);
  add_latencies(successes, summary);
  return summary;
}

void add_server_metrics(const ServerMetrics& before, const ServerMetrics& after, Summary& summary) {
  const auto growth = [&](std::string_view name) {
    const std::optional<double> first = value_of(before, name);
    const std::optional<double> last = value_of(after, name);
    return first && last ? std::max(*last - *first, 0.0) : 0.0;
  };
  if (const double queries = growth("prefix_cache_queries_total"); queries > 0 && !summary.cache_hit_rate) {
    summary.cache_hit_rate = growth("prefix_cache_hits_total") / queries;
  }
  if (const double drafts = growth("spec_decode_num_drafts_total"); drafts > 0) {
    summary.accept_length = 1 + growth("spec_decode_num_accepted_tokens_total") / drafts;
  } else if (const double gauge = value_of(after, "spec_accept_length").value_or(0); gauge > 0) {
    summary.accept_length = gauge;  // SGLang's
  }
  summary.memory_bytes = value_of(after, "gpu_memory_used_bytes");
  if (const double joules = growth("gpu_energy_joules_total"); joules > 0 && summary.output_tokens > 0) {
    summary.joules_per_token = joules / static_cast<double>(summary.output_tokens);
  }
}

}  // namespace moat::loadgen
