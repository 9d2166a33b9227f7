#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <memory>

#include <fmt/chrono.h>

#include "base/error.h"
#include "flags/tool.h"
#include "loadgen/bench.h"
#include "loadgen/verify.h"

namespace moat {
namespace {

using namespace loadgen;

constexpr const char* kExamples = R"(Examples:
  moat bench --preset wafer --gpu H200 --gpus 16
  moat bench https://host/v1 --concurrency 1,8,64 --input-tokens 800-1200 --repeats 3
  moat bench --request-rate 2 --max-ttft-ms 2000 --max-tpot-ms 50
  moat bench http://sglang:30000 --record-logprobs k3.json && moat bench --check-logprobs k3.json

URL is http://127.0.0.1:8119 by default. The key may also be in MOAT_API_KEY.)";

constexpr int32_t kMaxTokens = 1 << 24;
constexpr int32_t kMaxUsers = 100'000;
constexpr int32_t kMaxSessions = 10'000'000;
constexpr double kMaxRate = 100'000;
constexpr double kDaySeconds = 86'400;
constexpr int kInterruptedStatus = 130;

struct Options {
  BenchOptions bench;
  std::optional<uint64_t> seed;
  std::filesystem::path record_file;
  std::filesystem::path check_file;
  std::vector<int32_t> retrieval_lengths;

  bool has(std::string_view flag) const {
    return std::ranges::any_of(bench.arguments, [&](std::string_view a) { return a.substr(0, a.find('=')) == flag; });
  }
};

int32_t tokens(const FlagValue& value) { return static_cast<int32_t>(value.count(kMaxTokens)); }

Lengths lengths(const char* flag, const FlagValue& value) {
  const size_t dash = value.text().find('-', 1);
  if (dash == std::string::npos) return {tokens(value), tokens(value)};
  const Lengths range{tokens({flag, value.text().substr(0, dash)}), tokens({flag, value.text().substr(dash + 1)})};
  if (range.least > range.most) value.expect("a length, or a rising range as in 800-1200");
  return range;
}

std::vector<Flag> server_flags(ServerOptions& server) {
  return {
      {"--model", "NAME", "The first that the server lists by default",
       [&](const FlagValue& v) { server.model = v.text(); }},
      {"--api", "API", "chat (the default), completions or token-ids (the default for a rehearsal)",
       [&](const FlagValue& v) {
         server.api =
             v.one_of<Api>({{"chat", Api::kChat}, {"completions", Api::kCompletions}, {"token-ids", Api::kTokenIds}});
       }},
      {"--api-key", "KEY", "Never written to the result", [&](const FlagValue& v) { server.api_key = v.text(); }},
      {"--ca-file", "FILE", "Certificates to trust for HTTPS", [&](const FlagValue& v) { server.ca_file = v.text(); }},
      {"--temperature", "T", "The server's by default",
       [&](const FlagValue& v) { server.temperature = v.number(0, 100); }},
      {"--timeout", "SECONDS", "For one request; 3600 by default",
       [&](const FlagValue& v) { server.timeout_seconds = v.number(1e-3, kDaySeconds); }},
      {"--gpu", "NAME", "Recorded for moat compare", [&](const FlagValue& v) { server.gpu = v.text(); }},
      {"--gpus", "N", "Recorded for moat compare", [&](const FlagValue& v) { server.gpus = v.count(); }},
  };
}

std::vector<Flag> workload_flags(BenchOptions& bench) {
  WorkloadOptions& load = bench.workload;
  return {
      {"--preset", "NAME", "wafer: 1,024 in and 400 out for 1 to 256 users, then a cold 172,000-token prefill",
       [&](const FlagValue& v) {
         if (!v.is("wafer")) v.expect("wafer");
         for (int32_t users = 1; users <= 256; users *= 2) bench.loads.push_back({.concurrency = users});
         bench.cold_prefill_tokens = 172'000;
       }},
      {"--input-tokens", "N[-M]", "Of each turn; 1024 by default",
       [&](const FlagValue& v) { load.input_tokens = lengths("--input-tokens", v); }},
      {"--output-tokens", "N[-M]", "400 by default",
       [&](const FlagValue& v) { load.output_tokens = lengths("--output-tokens", v); }},
      {"--turns", "N", "Requests in a session, each with the replies so far; 1 by default",
       [&](const FlagValue& v) { load.turns = static_cast<int32_t>(v.count(1000)); }},
      {"--think-time", "SECONDS", "Between turns",
       [&](const FlagValue& v) { load.think_seconds = v.number(0, kDaySeconds); }},
      {"--shared-prefix-tokens", "N", "Put before each session's first prompt",
       [&](const FlagValue& v) { load.shared_prefix_tokens = tokens(v); }},
      {"--prefixes", "N", "How many different shared prefixes; 1 by default",
       [&](const FlagValue& v) { load.prefixes = v.count(); }},
      {"--long-share", "SHARE", "Of sessions that open with a long prompt, from 0 to 1",
       [&](const FlagValue& v) { load.long_share = v.number(0, 1); }},
      {"--long-input-tokens", "N", "32768 by default", [&](const FlagValue& v) { load.long_input_tokens = tokens(v); }},
      {"--sharegpt", "FILE", "Take prompts and reply lengths from a ShareGPT file",
       [&](const FlagValue& v) { load.sharegpt_file = v.text(); }},
      {"--mooncake", "FILE", "Replay a Mooncake trace, at its own times unless a load is given",
       [&](const FlagValue& v) { load.mooncake_file = v.text(); }},
      {"--cold-prefill", "TOKENS", "End with one uncached prompt of this length",
       [&](const FlagValue& v) { bench.cold_prefill_tokens = tokens(v); }},
  };
}

std::vector<Flag> load_flags(Options& options) {
  BenchOptions& bench = options.bench;
  return {
      {"--concurrency", "N,...", "Users who each send again once answered; 1 by default",
       [&](const FlagValue& v) {
         bench.loads.clear();
         for (const FlagValue& part : v.split_at_commas())
           bench.loads.push_back({.concurrency = static_cast<int32_t>(part.count(kMaxUsers))});
       }},
      {"--request-rate", "R,...", "Sessions that arrive each second, answered or not",
       [&](const FlagValue& v) {
         bench.loads.clear();
         for (const FlagValue& part : v.split_at_commas())
           bench.loads.push_back({.request_rate = part.number(1e-4, kMaxRate)});
       }},
      {"--burstiness", "B", "Of arrivals: 1 (the default) is Poisson, and less is burstier",
       [&](const FlagValue& v) { bench.burstiness = v.number(0.01, 1e6); }},
      {"--requests", "N", "Sessions in a run; by default 5 a user, or a minute's",
       [&](const FlagValue& v) { bench.sessions = static_cast<int32_t>(v.count(kMaxSessions)); }},
      {"--repeats", "N", "Runs of each load; 1 by default", [&](const FlagValue& v) { bench.repeats = v.count(); }},
      {"--no-warm-up", nullptr, "Skip the short requests before each load",
       [&](const FlagValue&) { bench.warms_up = false; }},
      {"--seed", "N", "Fixes lengths and arrivals; the text is always new",
       [&](const FlagValue& v) { options.seed = v.integer(0, INT64_MAX); }},
      {"--output", "FILE", "The result; moat-bench-DATE.json by default",
       [&](const FlagValue& v) { bench.output_file = v.text(); }},
  };
}

std::vector<Flag> limit_flags(LatencyLimits& limits) {
  constexpr double kMaxMs = 1e3 * kDaySeconds;
  return {
      {"--max-ttft-ms", "MS", "With any limit, search for the highest load that meets them all",
       [&](const FlagValue& v) { limits.ttft_ms = v.number(0, kMaxMs); }},
      {"--max-tpot-ms", "MS", "On a request's mean time for a token",
       [&](const FlagValue& v) { limits.tpot_ms = v.number(0, kMaxMs); }},
      {"--max-e2e-ms", "MS", "On a whole request", [&](const FlagValue& v) { limits.e2e_ms = v.number(0, kMaxMs); }},
      {"--percentile", "P", "Of requests that must meet the limits; 90 by default",
       [&](const FlagValue& v) { limits.percentile = v.number(1, 100); }},
      {"--search-up-to", "LOAD", "The most users, or the highest rate, to try; 4096 by default",
       [&](const FlagValue& v) { limits.highest_level = v.number(1e-4, kMaxRate); }},
  };
}

std::vector<Flag> answer_flags(Options& options) {
  return {
      {"--record-logprobs", "FILE", "Save a trusted server's log-probabilities",
       [&](const FlagValue& v) { options.record_file = v.text(); }},
      {"--check-logprobs", "FILE", "Score this server against them",
       [&](const FlagValue& v) { options.check_file = v.text(); }},
      {"--retrieval", "TOKENS,...", "Ask for a number hidden in prompts of these lengths",
       [&](const FlagValue& v) {
         for (const FlagValue& part : v.split_at_commas()) options.retrieval_lengths.push_back(tokens(part));
       }},
  };
}

// Makes each flag note itself, so that the result can say how to repeat the run.
void record_use(Flag& flag, std::vector<std::string>& arguments) {
  if (flag.name == std::string_view("--api-key")) return;
  flag.apply = [&arguments, original = flag](const FlagValue& value) {
    if (value.text().empty()) value.expect("a value");
    original.apply(value);
    if (original.name == std::string_view("--output")) return;  // a repeat should not overwrite this result
    arguments.push_back(original.value_name == nullptr ? original.name : original.name + ("=" + value.text()));
  };
}

// A flag is honoured or refused, never dropped.
void check_combination(const Options& options) {
  const auto refuse_with = [&](std::string_view flag, std::initializer_list<std::string_view> others) {
    for (const std::string_view other : others) {
      require(!options.has(flag) || !options.has(other), "{} cannot go with {}; give one of them", flag, other);
    }
  };
  refuse_with("--concurrency", {"--request-rate"});
  for (const std::string_view file : {"--sharegpt", "--mooncake"}) {
    refuse_with(file, {"--input-tokens", "--output-tokens", "--shared-prefix-tokens", "--long-share", "--preset"});
  }
  refuse_with("--mooncake", {"--sharegpt", "--turns"});
  for (const std::string_view check : {"--record-logprobs", "--check-logprobs", "--retrieval"}) {
    refuse_with(check, {"--preset", "--concurrency", "--request-rate", "--sharegpt", "--mooncake", "--cold-prefill"});
  }
  for (const auto& [flag, needed] : {std::pair{"--burstiness", "--request-rate"},
                                     {"--think-time", "--turns"},
                                     {"--prefixes", "--shared-prefix-tokens"},
                                     {"--long-input-tokens", "--long-share"}}) {
    require(!options.has(flag) || options.has(needed), "{} needs {}", flag, needed);
  }
}

// One line that is rewritten on a terminal, and an occasional line elsewhere.
Progress make_progress() {
  constexpr int kTicksBetweenLines = 10;
  return [is_terminal = isatty(STDERR_FILENO) != 0, ticks = 0](const std::string& line) mutable {
    if (is_terminal) {
      std::cerr << "\r\x1b[K" << line << std::flush;
    } else if (!line.empty() && ++ticks % kTicksBetweenLines == 0) {
      std::cerr << line << '\n';
    }
  };
}

int check_answers(const Options& options, Transport& transport) {
  const Endpoint endpoint(transport, options.bench.server);
  bool is_right = options.check_file.empty() || check_logprobs(endpoint, options.check_file, std::cout);
  if (!options.record_file.empty()) record_logprobs(endpoint, options.record_file, std::cout);
  if (!options.retrieval_lengths.empty() && !check_retrieval(endpoint, options.retrieval_lengths, std::cout))
    is_right = false;
  return is_right ? 0 : 1;
}

int measure(Options& options, Transport& transport) {
  BenchOptions& bench = options.bench;
  bench.seed = options.seed.value_or(fresh_salt() % 1'000'000'000);
  if (!options.seed) bench.arguments.push_back(fmt::format("--seed={}", bench.seed));
  if (bench.output_file.empty()) {
    bench.output_file = fmt::format("moat-bench-{:%Y%m%d-%H%M%S}.json", fmt::gmtime(std::time(nullptr)));
  }
  const BenchResult result = run_bench(bench, transport, std::cout, make_progress());
  if (result.was_interrupted) return kInterruptedStatus;
  return std::ranges::any_of(result.runs, [](const Summary& run) { return run.completed > 0; }) ? 0 : 1;
}

int run_tool(Options& options, const std::vector<std::string>& words) {
  require(words.size() <= 1, "give one URL, as in http://127.0.0.1:8119; see 'moat bench --help'");
  check_combination(options);
  ServerOptions& server = options.bench.server;
  if (!words.empty()) server.url = words.front();
  options.bench.arguments.insert(options.bench.arguments.begin(), server.url);
  if (const char* key = std::getenv("MOAT_API_KEY"); key != nullptr && server.api_key.empty()) server.api_key = key;

  const std::unique_ptr<Transport> transport = make_http_transport(server);
  const bool checks_answers =
      !options.record_file.empty() || !options.check_file.empty() || !options.retrieval_lengths.empty();
  try {
    return checks_answers ? check_answers(options, *transport) : measure(options, *transport);
  } catch (const Interrupted&) {
    return kInterruptedStatus;
  }
}

}  // namespace

Tool bench_tool() {
  const auto options = std::make_shared<Options>();
  Tool tool{.name = "bench",
            .summary = "Measure an OpenAI-compatible server, or check its answers",
            .examples = kExamples,
            .words_name = "URL",
            .groups = {{"Server", server_flags(options->bench.server)},
                       {"Workload", workload_flags(options->bench)},
                       {"Load", load_flags(*options)},
                       {"Latency limits", limit_flags(options->bench.limits)},
                       {"Answers, in place of a load", answer_flags(*options)}},
            .run = [options](const std::vector<std::string>& words) { return run_tool(*options, words); }};
  for (Tool::Group& group : tool.groups) {
    for (Flag& flag : group.flags) record_use(flag, options->bench.arguments);
  }
  return tool;
}

}  // namespace moat
