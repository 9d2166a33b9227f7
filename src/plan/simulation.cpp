#include "plan/simulation.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "sched/scheduler.h"

// To the scheduler, every request has a draft of the widest block and some tokens to spare, and the simulation ends it.
// That lets one plan stand for many like steps, or for none, by how many tokens it is said to have accepted.
namespace moat::plan {
namespace {

constexpr int32_t kRequestsPerUser = 3;
constexpr int32_t kMostTokensInPlan = kMaxProposals + 1;
constexpr int32_t kSpareTokens = 1024;
constexpr double kAcceptanceSpread = 0.3;

SchedulerConfig scheduler_config(const Setup& setup, const MemoryPlan& memory, const Load& load,
                                 const Factors& factors) {
  const int32_t context = load.tokens() + kSpareTokens;
  const int64_t useful_pages = int64_t{page_table_columns(context)} * load.users;
  const auto pages = std::clamp<int64_t>(memory.cache_tokens / kPageTokens, page_table_columns(context), useful_pages);
  const int32_t slots = std::min(memory.max_running, load.users);
  SchedulerConfig config{.pages = static_cast<int32_t>(pages),
                         .slots = slots,
                         .max_context = context,
                         .max_prefill_rows = memory.prefill_rows,
                         .prefix_cache = false,
                         .speculation = {.source = ProposalSource::kDraftModel,
                                         .block = kMaxProposals,
                                         .max_proposals = kMaxProposals,
                                         .trims = false,
                                         .max_stepping_rows = slots * kMostTokensInPlan},
                         .pipeline_stages = setup.pp()};
  config.headroom_tokens = std::min(config.headroom_tokens, load.output_tokens);
  if (setup.engine != EngineKind::kMoat) {
    config.max_stall_seconds = INFINITY;
    return config;
  }
  const auto seconds = [&](int32_t context, int32_t rows) {
    return step_work(setup, {.chunks = {{context, rows}}}, 1).seconds(factors) / setup.pp();
  };
  const int32_t rows = memory.prefill_rows;
  config.cost = {.fixed_seconds = seconds(0, 1),
                 .row_seconds = (seconds(0, 2 * rows) - seconds(0, rows)) / rows,
                 .prefill_pair_seconds = (seconds(rows, rows) - seconds(0, rows)) / rows / rows};
  return config;
}

class Simulation {
 public:
  Simulation(const Setup& setup, const MemoryPlan& memory, const Load& load, const Factors& factors)
      : setup_(setup),
        load_(load),
        factors_(factors),
        scheduler_(scheduler_config(setup, memory, load, factors)),
        request_in_slot_(load.users) {}

  Timings run() {
    const int32_t total = kRequestsPerUser * load_.users;
    while (ended_ < total) {
      while (std::ssize(requests_) < std::min(total, ended_ + load_.users)) send();
      while (std::ssize(flights_) < setup_.pp()) {
        std::optional<StepPlan> plan = scheduler_.next_plan();
        if (!plan) break;
        begin(std::move(*plan));
      }
      ensure(!flights_.empty(), "the simulated scheduler has requests but no plan");
      finish_oldest();
    }
    return {summary(&Progress::first_token), summary(&Progress::between_tokens),
            Work{}.add(clock_, 1.0 / total / load_.output_tokens)};
  }

 private:
  struct Progress {
    double tokens_per_step = 1;
    double tokens = 0;
    int32_t scheduler_tokens = 0;
    Work mark;  // the clock when it was sent, and later at its first token
    Work first_token;
    Work between_tokens;
  };

  struct Flight {
    StepPlan plan;
    std::vector<size_t> requests;
    Work work;
    bool has_prefill = false;
    bool decodes = false;
  };

  void send() {
    const size_t id = requests_.size();
    const double luck = 2 * std::fmod(0.5 + static_cast<double>(id) * std::numbers::phi, 1.0) - 1;
    const double spread = setup_.proposals > 0 && setup_.acceptance_varies ? kAcceptanceSpread : 0;
    requests_.push_back({.tokens_per_step = setup_.tokens_per_step() / (1 + spread * luck), .mark = clock_});
    // The seed comes back in the plan that gives the request its slot.
    scheduler_.add(RequestId{id}, {.prompt = std::vector<TokenId>(load_.input_tokens),
                                   .max_tokens = load_.output_tokens + kSpareTokens,
                                   .sampler = {.seed = id}});
  }

  void begin(StepPlan plan) {
    for (const SlotSetup& setup : plan.setups) request_in_slot_[setup.slot] = setup.sampler.seed;
    Flight flight{.has_prefill = plan.sequences.back().kind == SequenceKind::kPrefill};
    // SGLang makes its decoding users wait for prompts.
    flight.decodes = !flight.has_prefill || setup_.engine != EngineKind::kSglang;
    Step step;
    for (const PlannedSequence& planned : plan.sequences) {
      flight.requests.push_back(request_in_slot_[planned.sequence.slot]);
      if (planned.kind == SequenceKind::kPrefill) {
        step.chunks.push_back({planned.sequence.context, planned.sequence.rows});
      } else if (flight.decodes) {
        step.mean_context += (planned.sequence.context - step.mean_context) / ++step.sequences;
      }
    }
    flight.work = step_work(setup_, step, load_.users);
    flight.plan = std::move(plan);
    flights_.push_back(std::move(flight));
  }

  // Nothing changes while all plans only decode and no request ends.
  double like_steps(const Flight& flight) const {
    if (std::ranges::any_of(flights_, &Flight::has_prefill)) return 1;
    double steps = std::floor(kMostTokensInPlan / setup_.tokens_per_step());
    for (const size_t id : flight.requests) {
      const Progress& request = requests_[id];
      steps = std::min(steps, std::ceil((load_.output_tokens - request.tokens) / request.tokens_per_step));
    }
    return std::max(steps, 1.0);
  }

  void finish_oldest() {
    const Flight& flight = flights_.front();
    const double steps = like_steps(flight);
    // Stages move at the pace of the slowest, and the plans in flight share out the way through them.
    const auto slowest =
        std::ranges::max_element(flights_, {}, [&](const Flight& f) { return f.work.seconds(factors_); });
    clock_.add(slowest->work, steps / static_cast<double>(flights_.size()));

    StepResult result{.survival = std::vector<float>(flight.requests.size() * kMaxProposals)};
    for (size_t i = 0; i < flight.requests.size(); ++i) {
      const PlannedSequence& planned = flight.plan.sequences[i];
      Progress& request = requests_[flight.requests[i]];
      int32_t told = 1;
      if (planned.kind != SequenceKind::kPrefill) {
        if (flight.decodes) request.tokens += steps * request.tokens_per_step;
        told = std::clamp(static_cast<int32_t>(request.tokens) - request.scheduler_tokens, 1, planned.sequence.rows);
      } else if (planned.sequence.emits != 0 && request.tokens++ == 0) {
        request.first_token = Work{clock_}.add(std::exchange(request.mark, clock_), -1);
      }
      request.scheduler_tokens += planned.sequence.emits != 0 ? told : 0;
      result.outcomes.push_back({.token_count = told});
    }
    for (const Update& update : scheduler_.complete(result)) {
      Progress& request = requests_[static_cast<size_t>(update.id)];
      if (request.tokens < load_.output_tokens && !update.finish) continue;
      request.between_tokens =
          Work{}.add(Work{clock_}.add(request.mark, -1), 1.0 / std::max(load_.output_tokens - 1, 1));
      scheduler_.cancel(update.id);
      ++ended_;
    }
    flights_.pop_front();
  }

  Work summary(Work Progress::* latency) {
    if (load_.reports_means) {
      Work mean;
      for (const Progress& request : requests_) mean.add(request.*latency, 1.0 / static_cast<double>(requests_.size()));
      return mean;
    }
    const auto middle = requests_.begin() + std::ssize(requests_) / 2;
    std::ranges::nth_element(requests_, middle, {},
                             [&](const Progress& request) { return (request.*latency).seconds(factors_); });
    return (*middle).*latency;
  }

  const Setup& setup_;
  const Load& load_;
  const Factors& factors_;
  Scheduler scheduler_;
  std::vector<size_t> request_in_slot_;
  std::vector<Progress> requests_;
  std::deque<Flight> flights_;
  Work clock_;
  int32_t ended_ = 0;
};

}  // namespace

Timings simulate(const Setup& setup, const MemoryPlan& memory, const Load& load, const Factors& factors) {
  return Simulation(setup, memory, load, factors).run();
}

}  // namespace moat::plan
