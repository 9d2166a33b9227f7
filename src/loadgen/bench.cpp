#include "loadgen/bench.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ostream>

#include "base/error.h"
#include "base/random.h"
#include "loadgen/json_file.h"
#include "loadgen/load_search.h"
#include "loadgen/report.h"

namespace moat::loadgen {
namespace {

constexpr int32_t kMaxWarmUpSessions = 16;
constexpr int32_t kWarmUpOutputTokens = 16;

std::string utc_now() { return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))); }

void check_fit(const Workload& workload, const ServerInfo& server, const Dialect& dialect) {
  require(dialect.api != Api::kTokenIds || !workload.has_real_text(),
          "ShareGPT is text, so it needs --api chat or completions, and a server with a tokenizer");
  if (workload.is_from_file() || !server.max_context) return;
  const WorkloadOptions& options = workload.options();
  const int64_t longest = workload.longest_first_prompt() + (options.turns - 1) * int64_t{options.input_tokens.most} +
                          options.turns * int64_t{options.output_tokens.most};
  require(longest <= *server.max_context,
          "requests would reach {} tokens, and the server takes {}; lower --input-tokens or --output-tokens", longest,
          *server.max_context);
}

class Bench {
 public:
  Bench(const BenchOptions& options, Transport& transport, std::ostream& out, const Progress& progress)
      : options_(options),
        out_(out),
        progress_(progress),
        workload_(options.workload),
        endpoint_(transport, options.server) {
    progress("finding how the server counts tokens");
    const int32_t longest_prompt = std::max(workload_.longest_first_prompt(), options.cold_prefill_tokens.value_or(0));
    result_ = {utc_now(), endpoint_.info(), endpoint_.find_dialect(longest_prompt), workload_.name()};
    progress("");
    check_fit(workload_, result_.server, result_.dialect);
  }

  BenchResult run() {
    save();  // a file that cannot be written is better found now
    out_ << report_heading(options_, result_) << std::flush;
    try {
      sweep();
      if (options_.cold_prefill_tokens) cold_prefill(*options_.cold_prefill_tokens);
    } catch (const Interrupted&) {
      result_.was_interrupted = true;
    }
    save();
    out_ << report_ending(options_, result_);
    return result_;
  }

 private:
  void save() const { write_whole_file(options_.output_file, result_json(options_, result_)); }

  void sweep() {
    LoadSearch search(options_.limits.highest_level);
    const auto try_load = [&](const Load& load) {
      search.record(load, measure_load(load));
      if (options_.limits) result_.highest_load = search.best();
    };
    for (const Load& load : options_.loads) try_load(load);
    if (options_.loads.empty()) try_load(workload_.has_own_times() ? Load{} : Load{.concurrency = 1});
    while (const std::optional<Load> load = options_.limits ? search.next() : std::nullopt) try_load(*load);
  }

  // True if every repeat meets the limits.
  bool measure_load(const Load& load) {
    const int32_t count = options_.sessions.value_or(workload_.default_sessions(load));
    if (options_.warms_up) warm_up(load);
    bool meets_limits = true;
    for (int32_t repeat = 0; repeat < options_.repeats; ++repeat) {
      const uint64_t seed = random_bits(options_.seed, repeat);
      // Fewer sessions than users would not be the load that the run claims.
      RunPlan plan{workload_.sessions(std::max(count, load.concurrency.value_or(0)), seed), load.concurrency,
                   options_.workload.think_seconds, load_name(load)};
      require(std::ssize(plan.sessions) >= load.concurrency.value_or(0),
              "the data set has only {} requests, too few for {}", plan.sessions.size(), plan.label);
      if (load.request_rate) set_arrivals(plan.sessions, *load.request_rate, options_.burstiness, seed);
      const Summary& summary = measure(plan, {.load = load, .repeat = repeat});
      meets_limits = meets_limits && 100 * summary.share_within_limits.value_or(0) >= options_.limits.percentile - 1e-9;
    }
    return meets_limits;
  }

  // A server may compile kernels or capture graphs the first time that it sees a shape.
  void warm_up(const Load& load) {
    const int32_t count = std::min(load.concurrency.value_or(1), kMaxWarmUpSessions);
    RunPlan plan{workload_.sessions(count, options_.seed), count, 0, "warming up"};
    for (Session& session : plan.sessions) {
      session.turns = {
          {session.turns.front().pieces, std::min(kWarmUpOutputTokens, options_.workload.output_tokens.least)}};
    }
    if (run_sessions(endpoint_, result_.dialect, plan, progress_).was_interrupted) throw Interrupted();
  }

  void cold_prefill(int32_t tokens) {
    if (const int32_t most = result_.server.max_context.value_or(INT32_MAX); tokens >= most) {
      out_ << fmt::format("  warning: no cold prefill of {} tokens, since the server takes {}\n", tokens, most);
      return;
    }
    const RunPlan plan{{{.turns = {{.pieces = {{0, tokens}}, .output_tokens = 1}}}}, 1, 0, "cold prefill"};
    for (int32_t repeat = 0; repeat < options_.repeats; ++repeat) {
      measure(plan, {.is_cold_prefill = true, .load = {.concurrency = 1}, .repeat = repeat});
    }
  }

  const Summary& measure(const RunPlan& plan, const Summary& labels) {
    const ServerMetrics before = endpoint_.metrics();
    const RunRecord record = run_sessions(endpoint_, result_.dialect, plan, progress_);
    Summary& summary = result_.runs.emplace_back(summarize(record, options_.limits, endpoint_));
    summary.is_cold_prefill = labels.is_cold_prefill;
    summary.load = labels.load;
    summary.repeat = labels.repeat;
    if (summary.is_complete && !before.empty()) add_server_metrics(before, endpoint_.metrics(), summary);
    summary.warnings = find_warnings(summary, record, workload_, result_.dialect);
    out_ << report_row(result_.runs) << std::flush;
    save();
    if (record.was_interrupted) throw Interrupted();
    return summary;
  }

  const BenchOptions& options_;
  std::ostream& out_;
  const Progress& progress_;
  Workload workload_;
  Endpoint endpoint_;
  BenchResult result_;
};

}  // namespace

BenchResult run_bench(const BenchOptions& options, Transport& transport, std::ostream& out, const Progress& progress) {
  return Bench(options, transport, out, progress).run();
}

}  // namespace moat::loadgen
