#include "plan/trace_replay.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "engine/prefix_setup.h"
#include "loadgen/workload.h"
#include "plan/memory.h"
#include "plan/simulation.h"
#include "sched/scheduler.h"

namespace moat::plan {
namespace {

// What each rank is taken to have.
constexpr int64_t kFreeRamBytes = 256 * kGiB;
constexpr double kLinkBytesPerSecond = 25e9;
constexpr double kDiskBytesPerSecond = 1e9;
// No prompt holds it, since a trace does not say what the replies were.
constexpr TokenId kReplyToken = 0;

using Trace = std::vector<loadgen::Session>;

struct Replay {
  SchedulerStats stats;
  double mean_first_token_seconds = 0;
};

int32_t prompt_tokens(const loadgen::Turn& turn) {
  int32_t tokens = 0;
  for (const loadgen::Piece& piece : turn.pieces) tokens += piece.tokens;
  return tokens;
}

// What a cache with no limit, and a snapshot at every page, would find.
int64_t repeated_tokens(const Trace& trace) {
  int64_t repeated = 0;
  std::set<uint64_t> seen;
  for (const loadgen::Session& session : trace) {
    int32_t tokens = 0;
    for (const loadgen::Piece& piece : session.turns.front().pieces)
      tokens += seen.insert(piece.key).second ? 0 : piece.tokens;
    repeated += std::min(tokens, prompt_tokens(session.turns.front()) - 1) / kPageTokens * kPageTokens;
  }
  return repeated;
}

class Replayer {
 public:
  Replayer(const Setup& setup, const SchedulerConfig& config, const Factors& factors)
      : setup_(setup), tiers_(config.tiers), factors_(factors), scheduler_(config) {}

  Replay run(const Trace& trace) {
    double waited_seconds = 0;
    double told_time = 0;
    std::vector<bool> has_begun(trace.size());
    for (size_t next = 0; next < trace.size() || scheduler_.has_work();) {
      for (; next < trace.size() && trace[next].arrival_seconds <= now_; ++next) add(next, trace[next].turns.front());
      for (; !transfers_.empty() && transfers_.begin()->first <= now_; transfers_.erase(transfers_.begin())) {
        scheduler_.complete(transfers_.begin()->second);
      }
      scheduler_.pass_time(now_ - std::exchange(told_time, now_));
      const std::optional<StepPlan> plan = scheduler_.next_plan();
      start_transfers();
      if (!plan) {
        now_ = std::min(next < trace.size() ? trace[next].arrival_seconds : INFINITY,
                        transfers_.empty() ? INFINITY : transfers_.begin()->first);
        ensure(std::isfinite(now_), "the simulated scheduler has requests but no plan");
        continue;
      }
      for (const Update& update : step(*plan)) {
        const auto id = static_cast<size_t>(update.id);
        if (!has_begun[id]) waited_seconds += now_ - trace[id].arrival_seconds;
        has_begun[id] = true;
      }
      start_transfers();
    }
    return {scheduler_.stats(), waited_seconds / static_cast<double>(trace.size())};
  }

 private:
  void add(size_t id, const loadgen::Turn& turn) {
    Request request{.max_tokens = turn.output_tokens};
    for (const loadgen::Piece& piece : turn.pieces) {
      const TokenId token = token_of_block_.emplace(piece.key, token_of_block_.size() + 1).first->second;
      request.prompt.insert(request.prompt.end(), piece.tokens, token);
    }
    scheduler_.add(RequestId{id}, std::move(request));
  }

  // One at a time, so a pipeline's stages are taken to share each step.
  std::vector<Update> step(const StepPlan& plan) {
    Step step;
    for (const PlannedSequence& planned : plan.sequences) {
      if (planned.kind == SequenceKind::kPrefill) {
        step.chunks.push_back({planned.sequence.context, planned.sequence.rows});
      } else {
        step.mean_context += (planned.sequence.context - step.mean_context) / ++step.sequences;
      }
    }
    now_ += step_work(setup_, step, static_cast<int32_t>(plan.sequences.size())).seconds(factors_) / setup_.pp();
    return scheduler_.complete(StepResult{
        .outcomes = std::vector<Outcome>(plan.sequences.size(), {.token_count = 1, .tokens = {kReplyToken}})});
  }

  void start_transfers() {
    for (const Transfer& transfer : scheduler_.take_transfers()) {
      const int64_t pages = std::ssize(transfer.source_pages);
      const int64_t bytes = pages * tiers_.page_bytes + (transfer.parts() - pages) * tiers_.state_bytes;
      const bool is_disks = transfer.route == Route::kRamToDisk || transfer.route == Route::kDiskToRam;
      double& busy_until = busy_until_[transfer.route];
      busy_until = std::max(busy_until, now_) +
                   static_cast<double>(bytes) / (is_disks ? kDiskBytesPerSecond : kLinkBytesPerSecond);
      transfers_.emplace(busy_until, TransferResult{transfer.id, transfer.parts()});
    }
  }

  const Setup& setup_;
  TierConfig tiers_;  // with one rank's bytes
  const Factors& factors_;
  Scheduler scheduler_;
  double now_ = 0;
  std::map<uint64_t, TokenId> token_of_block_;
  std::map<Route, double> busy_until_;
  std::multimap<double, TransferResult> transfers_;  // by when they end
};

}  // namespace

std::string describe_trace_replay(const Setup& setup, const std::filesystem::path& file, const Factors& factors) {
  require(setup.engine == EngineKind::kMoat && setup.proposals == 0 && setup.options.prefix_cache,
          "--mooncake replays moat's prefix cache with plain decoding; leave out --engine, --proposals and "
          "--disable-radix-cache");
  const MemoryPlan memory = plan_memory(setup, {});
  require(!memory.tiers, "a trace is replayed only on GPUs that hold every expert");
  require(memory.fits(), "{}", memory.why_not);
  Trace trace = loadgen::read_mooncake(file);
  const size_t too_long = std::erase_if(trace, [&](const loadgen::Session& session) {
    return int64_t{prompt_tokens(session.turns.front())} + session.turns.front().output_tokens > memory.max_context;
  });
  require(!trace.empty(), "no request of {} fits in the context of {} tokens", file.string(), memory.max_context);

  const auto pages = static_cast<int32_t>(memory.cache_tokens / kPageTokens);
  SchedulerConfig config{.pages = pages,
                         .states = memory.states,
                         .slots = memory.max_running,
                         .max_context = memory.max_context,
                         .max_prefill_rows = memory.prefill_rows,
                         .cost = learnt_cost(setup, memory.prefill_rows, factors),
                         .tiers = {.stripes = setup.options.dcp_size,
                                   .page_bytes = memory.use.pages / pages,
                                   .state_bytes = memory.use.states / memory.states}};
  std::string table = fmt::format("{:<24}{:>14}{:>11}{:>10}{:>8}{:>8}{:>8}{:>12}\n", "Each rank's cache", "Tokens",
                                  "Snapshots", "Hit rate", "GPU", "RAM", "Disk", "Mean TTFT");
  int64_t all_tokens = 0;
  const auto percent = [&](int64_t tokens) { return fmt::format("{:.1f}%", 100.0 * tokens / all_tokens); };
  const auto add_row = [&](const char* name, int64_t bytes, TierSize size) {
    const auto [stats, first_token_seconds] = Replayer(setup, config, factors).run(trace);
    const auto& [device, ram, disk] = stats.tiers;
    all_tokens = stats.prompt_tokens;
    table += fmt::format("{:<24}{:>14}{:>11}{:>10}{:>8}{:>8}{:>8}{:>10.1f} s\n",
                         fmt::format("{} {}", name, format_bytes(bytes)), int64_t{size.pages} * kPageTokens,
                         size.states, percent(stats.cached_prompt_tokens), percent(device.hit_tokens),
                         percent(ram.hit_tokens), percent(disk.hit_tokens), first_token_seconds);
  };

  TierConfig& tiers = config.tiers;
  const int64_t device_bytes = memory.use.pages + memory.use.states;
  add_row("GPU", device_bytes, {pages, memory.states - memory.max_running});
  const int64_t ram_bytes = prefix_ram_bytes(setup.options, device_bytes, kFreeRamBytes);
  tiers.ram = size_tier(ram_bytes, tiers.page_bytes, tiers.state_bytes);
  if (tiers.ram.pages > 0) add_row("and RAM", ram_bytes, tiers.ram);
  const int64_t disk_bytes = setup.options.prefix_tiers.disk_bytes.value_or(0);
  tiers.disk = size_tier(disk_bytes, tiers.page_bytes, tiers.state_bytes);
  if (tiers.ram.pages > 0 && tiers.disk.pages > 0) add_row("and disk", disk_bytes, tiers.disk);

  return fmt::format(
      "{} on {} x {}, {}: {} requests{} with {} prompt tokens, of which {} repeat an earlier prompt's.\n\n{}",
      setup.model.name, setup.gpus(), setup.gpu.name, setup.layout(), trace.size(),
      too_long > 0 ? fmt::format(" ({} more are too long)", too_long) : "", all_tokens, percent(repeated_tokens(trace)),
      table);
}

}  // namespace moat::plan
