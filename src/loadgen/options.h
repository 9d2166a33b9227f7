#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace moat::loadgen {

enum class Api { kChat, kCompletions, kTokenIds };

struct ServerOptions {
  std::string url = "http://127.0.0.1:8119";
  std::string api_key;
  std::filesystem::path ca_file;
  std::string model;       // the first that the server lists, if empty
  std::optional<Api> api;  // chat, or token ids for a rehearsal
  std::optional<double> temperature;
  double timeout_seconds = 3600;  // of one request
  // Only recorded.
  std::optional<std::string> gpu;
  std::optional<int32_t> gpus;
};

// Lengths are drawn evenly from `least` to `most`.
struct Lengths {
  int32_t least = 0;
  int32_t most = 0;

  double mean() const { return (static_cast<double>(least) + most) / 2; }
};

struct WorkloadOptions {
  Lengths input_tokens{1024, 1024};  // of each turn, without the shared prefix
  Lengths output_tokens{400, 400};
  int32_t turns = 1;
  double think_seconds = 0;
  int32_t shared_prefix_tokens = 0;
  int32_t prefixes = 1;
  double long_share = 0;
  int32_t long_input_tokens = 32768;
  std::filesystem::path sharegpt_file;
  std::filesystem::path mooncake_file;
};

// One of the two, or neither for a trace's own times.
struct Load {
  std::optional<int32_t> concurrency;
  std::optional<double> request_rate;

  double level() const { return concurrency ? *concurrency : request_rate.value_or(0); }
  bool operator==(const Load&) const = default;
};

struct LatencyLimits {
  std::optional<double> ttft_ms;
  std::optional<double> tpot_ms;
  std::optional<double> e2e_ms;
  double percentile = 90;  // of the requests must meet them all; a failed request meets none
  double highest_level = 4096;

  explicit operator bool() const { return ttft_ms || tpot_ms || e2e_ms; }
};

struct BenchOptions {
  ServerOptions server;
  WorkloadOptions workload;
  std::vector<Load> loads;
  double burstiness = 1;            // the shape of the gamma distribution of gaps
  std::optional<int32_t> sessions;  // in a run
  int32_t repeats = 1;
  bool warms_up = true;
  std::optional<int32_t> cold_prefill_tokens;
  LatencyLimits limits;
  uint64_t seed = 0;  // fixes lengths and arrivals, but never the text
  std::filesystem::path output_file;
  std::vector<std::string> arguments;  // to record, without the key
};

}  // namespace moat::loadgen
