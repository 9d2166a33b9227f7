#include "loadgen/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "text/utf8.h"

namespace moat::loadgen {
namespace {

constexpr std::string_view kRow = "{:<14}{:>6}{:>7}{:>10}{:>9}{:>8}{:>9}{:>9}{:>9}{:>8}{:>8}{:>9}{:>9}\n";

std::string figure(std::optional<double> value) {
  if (!value) return "-";
  return fmt::format("{:.{}f}", *value, *value >= 100 ? 0 : *value >= 10 ? 1 : 2);
}

std::string figure(const std::optional<Spread>& spread, double Spread::* part) {
  return figure(spread ? std::optional(*spread.*part) : std::nullopt);
}

std::string run_name(const Summary& run) {
  return (run.is_cold_prefill ? "cold prefill" : load_name(run.load)) + (run.is_complete ? "" : "*");
}

// The figures that only some runs have.
std::string extras(const Summary& run) {
  std::vector<std::string> parts;
  if (run.is_cold_prefill && run.ttft_ms) {
    parts.push_back(fmt::format("{} tokens at {:.0f} a second", run.input_tokens,
                                1e3 * static_cast<double>(run.input_tokens) / run.ttft_ms->median));
  }
  if (run.share_within_limits && !run.is_cold_prefill) {
    parts.push_back(fmt::format("{:.1f}% within limits", 100 * *run.share_within_limits));
  }
  if (run.long_ttft_ms) {
    parts.push_back(fmt::format("TTFT p99 {} ms if short, {} if long", figure(run.short_ttft_ms, &Spread::p99),
                                figure(run.long_ttft_ms, &Spread::p99)));
  }
  if (run.cache_hit_rate.value_or(0) > 0)
    parts.push_back(fmt::format("{:.1f}% of input cached", 100 * run.cache_hit_rate.value_or(0)));
  if (run.accept_length) parts.push_back(fmt::format("{:.2f} tokens a verify round", *run.accept_length));
  if (run.memory_bytes) parts.push_back(format_bytes(static_cast<int64_t>(*run.memory_bytes)) + " of GPU memory");
  if (run.joules_per_token) parts.push_back(fmt::format("{:.3g} J a token", *run.joules_per_token));
  return parts.empty() ? "" : fmt::format("  {}\n", fmt::join(parts, "; "));
}

template <typename Measure>
std::string range_over(std::span<const Summary> repeats, Measure measure) {
  std::vector<double> values;
  for (const Summary& run : repeats) {
    if (const std::optional<double> value = measure(run); value && run.is_complete) values.push_back(*value);
  }
  const std::optional<Spread> spread = spread_of(std::move(values));
  return fmt::format("{} ({} to {})", figure(spread, &Spread::mean), figure(spread, &Spread::least),
                     figure(spread, &Spread::most));
}

std::string repeats_line(std::span<const Summary> repeats) {
  const auto median = [](std::optional<Spread> Summary::* which) {
    return [which](const Summary& run) {
      const std::optional<Spread>& spread = run.*which;
      return spread ? std::optional(spread->median) : std::nullopt;
    };
  };
  return fmt::format("{:<14}output tok/s {}, median TTFT {} ms, median TPOT {} ms\n", run_name(repeats.front()),
                     range_over(repeats, [](const Summary& run) { return run.per_second(run.output_tokens); }),
                     range_over(repeats, median(&Summary::ttft_ms)), range_over(repeats, median(&Summary::tpot_ms)));
}

}  // namespace

std::string load_name(const Load& load) {
  if (load.concurrency) return fmt::format("{} user{}", *load.concurrency, *load.concurrency == 1 ? "" : "s");
  return load.request_rate ? fmt::format("{:.4g} a second", *load.request_rate) : "trace";
}

const char* api_name(Api api) {
  if (api == Api::kChat) return "chat";
  return api == Api::kCompletions ? "completions" : "token-ids";
}

std::string report_heading(const BenchOptions& options, const BenchResult& result) {
  return fmt::format("{} at {}{}: {} workload, {} API, seed {}\n\n", quoted_excerpt(result.server.model),
                     result.server.url, result.server.is_rehearsal ? ", a rehearsal" : "", result.workload_name,
                     api_name(result.dialect.api), options.seed) +
         fmt::format(kRow, "", "", "", "output", "steady", "user", "TTFT ms", "", "answer", "TPOT ms", "", "end ms",
                     "") +
         fmt::format(kRow, "load", "done", "failed", "tok/s", "tok/s", "tok/s", "median", "p99", "ms", "median", "p99",
                     "median", "p99");
}

std::string report_row(std::span<const Summary> runs) {
  const Summary& run = runs.back();
  std::string text = fmt::format(kRow, run_name(run), run.completed, run.failed,
                                 figure(run.per_second(run.output_tokens)), figure(run.steady_output_rate),
                                 figure(run.user_rate, &Spread::median), figure(run.ttft_ms, &Spread::median),
                                 figure(run.ttft_ms, &Spread::p99), figure(run.ttfa_ms, &Spread::median),
                                 figure(run.tpot_ms, &Spread::median), figure(run.tpot_ms, &Spread::p99),
                                 figure(run.e2e_ms, &Spread::median), figure(run.e2e_ms, &Spread::p99)) +
                     extras(run);
  for (const std::string& warning : run.warnings) {
    const auto gave_it = [&](const Summary& earlier) { return std::ranges::count(earlier.warnings, warning) > 0; };
    if (std::ranges::none_of(runs.first(runs.size() - 1), gave_it)) text += fmt::format("  warning: {}\n", warning);
  }
  return text;
}

std::string report_ending(const BenchOptions& options, const BenchResult& result) {
  std::string text = "\n";
  if (const auto repeats = static_cast<size_t>(options.repeats); repeats > 1 && !result.runs.empty()) {
    text += "Mean and range of the repeats\n";
    for (size_t first = 0; first < result.runs.size(); first += repeats) {
      text += repeats_line(std::span(result.runs).subspan(first, std::min(repeats, result.runs.size() - first)));
    }
    text += "\n";
  }
  if (result.was_interrupted) text += "Interrupted. A run marked * counts only the requests that had ended.\n";
  if (options.limits) {
    text += fmt::format("Highest load{} at which {:g}% of requests met the limits: {}\n",
                        result.was_interrupted ? " so far" : "", options.limits.percentile,
                        result.highest_load ? load_name(*result.highest_load) : "none");
  }
  return text + fmt::format("Wrote {}\n", options.output_file.string());
}

}  // namespace moat::loadgen
