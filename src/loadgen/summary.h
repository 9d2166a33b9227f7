#pragma once

#include "loadgen/runner.h"

namespace moat::loadgen {

// Percentiles are interpolated between neighbours, as NumPy's are.
struct Spread {
  double mean = 0;
  double least = 0;
  double median = 0;
  double p90 = 0;
  double p99 = 0;
  double most = 0;
};
std::optional<Spread> spread_of(std::vector<double> values);

struct ErrorCount {
  int64_t count = 0;
  std::string example;
};

// One run's figures. Only requests that succeeded count towards tokens and latencies.
struct Summary {
  bool is_cold_prefill = false;
  Load load;
  int32_t repeat = 0;
  bool is_complete = true;

  double seconds = 0;
  int64_t completed = 0;
  int64_t failed = 0;
  std::map<std::string, ErrorCount> errors;
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  std::optional<double> steady_output_rate;  // from the first reply's end to the last session's start
  std::optional<double> share_within_limits;

  std::optional<Spread> ttft_ms;
  std::optional<Spread> ttfa_ms;
  std::optional<Spread> tpot_ms;
  std::optional<Spread> e2e_ms;
  std::optional<Spread> user_rate;
  // Of a mixed load.
  std::optional<Spread> short_ttft_ms;
  std::optional<Spread> long_ttft_ms;

  std::optional<double> cache_hit_rate;
  std::optional<double> accept_length;
  std::optional<double> memory_bytes;
  std::optional<double> joules_per_token;

  std::vector<std::string> warnings;

  double per_second(int64_t count) const { return seconds > 0 ? static_cast<double>(count) / seconds : 0; }
  double per_request(int64_t count) const {
    return completed > 0 ? static_cast<double>(count) / static_cast<double>(completed) : 0;
  }
};

Summary summarize(const RunRecord& record, const LatencyLimits& limits, const Endpoint& endpoint);
void add_server_metrics(const ServerMetrics& before, const ServerMetrics& after, Summary& summary);

// The reasons not to take the figures at face value.
std::vector<std::string> find_warnings(const Summary& summary, const RunRecord& record, const Workload& workload,
                                       const Dialect& dialect);

}  // namespace moat::loadgen
