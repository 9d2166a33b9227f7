#include "sched/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "sched/step_masks.h"

namespace moat {
namespace {

SchedulerConfig checked(SchedulerConfig config) {
  ensure(config.pages > 0 && config.states >= 0 && config.slots > 0 && config.max_prefill_rows > 0,
         "the scheduler cannot run on {} pages, {} states, {} slots and {} prefill rows", config.pages, config.states,
         config.slots, config.max_prefill_rows);
  ensure(config.cost.fixed_seconds > 0, "a step's fixed cost must be positive");
  for (const int32_t interval : {config.prompt_snapshot_tokens, config.decode_snapshot_tokens}) {
    ensure(interval > 0 && interval % kPageTokens == 0, "snapshots {} tokens apart are not on page boundaries",
           interval);
  }
  if (!config.prefix_cache) config.tiers.ram = config.tiers.disk = {};
  for (const TierSize& tier : {config.tiers.ram, config.tiers.disk}) {
    ensure(tier.pages == 0 || (tier.states > 0) == (config.states > 0), "a tier's {} states do not suit the model",
           tier.states);
  }
  SpeculationConfig& speculation = config.speculation;
  if (speculation.source == ProposalSource::kNone) speculation.max_proposals = 0;
  if (speculation.source != ProposalSource::kDraftModel) speculation.block = speculation.max_proposals;
  ensure(0 <= speculation.max_proposals && speculation.max_proposals <= speculation.block &&
             speculation.block <= kMaxProposals,
         "{} proposals from a block of {} are out of range", speculation.max_proposals, speculation.block);
  return config;
}

}  // namespace

Scheduler::Scheduler(SchedulerConfig config, const StoredPrefixes& on_disk)
    : config_(checked(std::move(config))),
      cache_(config_.pages, config_.states),
      tiers_(config_.tiers, cache_),
      slots_(config_.slots),
      costs_(config_.cost),
      admission_(config_, cache_, tiers_, slots_),
      prefill_(config_, costs_),
      speculation_(config_.speculation, costs_) {
  tiers_.adopt(on_disk);
}

void Scheduler::add(RequestId id, Request request) {
  ensure(!arrivals_.contains(id), "request {} was added twice", static_cast<uint64_t>(id));
  require(!request.prompt.empty(), "the prompt is empty; give at least one token");
  require(request.max_tokens >= 0, "max_tokens is {}; it must not be negative", request.max_tokens);
  const int64_t max_length = std::ssize(request.prompt) + request.max_tokens;
  require(max_length <= config_.max_context,
          "{} prompt tokens and {} of output exceed the context length of {}; shorten the prompt or lower max_tokens",
          request.prompt.size(), request.max_tokens, config_.max_context);
  // Steps planned ahead, and the draft's block, write past the last token.
  const int64_t overshoot = config_.speculation.max_proposals > 0 ? kMaxProposals + 1 : 0;
  const int64_t max_pages = ceil_div(max_length + overshoot, kPageTokens);
  require(
      max_pages <= config_.pages,
      "{} prompt tokens and {} of output exceed the {} that the cache holds; shorten the prompt or lower max_tokens",
      request.prompt.size(), request.max_tokens, int64_t{config_.pages} * kPageTokens - overshoot);

  std::ranges::sort(request.stop_tokens);
  // A salt may be a secret, and the disk must not learn it.
  const Digest salt = sha256({std::as_bytes(std::span(request.cache_salt))});
  request.cache_salt.assign(reinterpret_cast<const char*>(salt.data()), salt.size());
  auto job = std::make_unique<Job>(Job{.id = id, .arrival = next_arrival_++, .request = std::move(request)});
  job->tokens.swap(job->request.prompt);
  job->prompt_tokens = job->length();
  job->max_pages = static_cast<int32_t>(max_pages);
  if (job->request.grammar) job->matcher = job->request.grammar->start();
  arrivals_.emplace(id, job->arrival);
  admission_.enqueue(std::move(job));
}

void Scheduler::cancel(RequestId id) {
  const auto entry = arrivals_.extract(id);
  if (entry.empty()) return;
  if (!admission_.erase(entry.mapped())) end_run(entry.mapped());
  ++totals_.cancellations;
}

std::optional<int32_t> Scheduler::flush_cache() {
  return tiers_.try_flush() ? std::optional(cache_.flush()) : std::nullopt;
}

std::optional<StepPlan> Scheduler::next_plan() {
  const bool looks_up = config_.speculation.source == ProposalSource::kPromptLookup;
  // Lookup needs each sequence's last token. Going on with only those that have it would split the batch for good.
  if (looks_up && config_.pipeline_stages == 1 &&
      std::ranges::any_of(flights_, [](const Flight& flight) { return flight.load.sequences > 0; })) {
    return std::nullopt;
  }
  const Runs stepping = gather_stepping();
  admission_.admit(running_, totals_);
  Flight flight = {.load = {.sequences = static_cast<int32_t>(stepping.size())}};
  for (const auto& run : stepping) flight.load.cached_tokens += run->planned_length();
  const std::vector<Chunk> chunks = prefill_.share(running_, flight.load);
  if (stepping.empty() && chunks.empty()) return std::nullopt;

  StepPlan plan;
  flight.entries.reserve(stepping.size() + chunks.size());
  if (!stepping.empty()) looks_up ? plan_looked_up(stepping, plan, flight) : plan_drafted(stepping, plan, flight);
  for (const auto& [run, rows] : chunks) {
    flight.entries.push_back({run, run->plan_chunk(rows, plan)});
    if (looks_up) run->job().lookup.index(std::span(run->job().tokens).first(run->planned_length()));
  }
  plan.sequences.reserve(flight.entries.size());
  for (const auto& entry : flight.entries) plan.sequences.push_back(entry.step.planned);
  plan.stepping_rows = flight.load.sequences + flight.load.proposals;
  plan.runs_draft = flight.load.runs_draft;
  plan.awaits_masks = std::ranges::any_of(flight.entries, &Flight::Entry::needs_mask);
  flights_.push_back(std::move(flight));
  return plan;
}

bool Scheduler::can_make_masks() const {
  return std::ranges::all_of(flights_.back().entries, [](const Flight::Entry& entry) {
    return !entry.needs_mask() || entry.run->is_known_up_to_last_draw();
  });
}

StepMasks Scheduler::make_masks(const ProposedTokens& proposals) {
  const Flight& flight = flights_.back();
  ensure(std::ssize(proposals) == flight.load.sequences, "{} sequences' proposals do not answer the newest plan",
         proposals.size());
  StepMasks masks;
  for (size_t i = 0; i < flight.entries.size(); ++i) {
    const auto own = i < proposals.size() ? std::span(proposals[i]) : std::span<const TokenId>();
    const auto first_draw = static_cast<int32_t>(masks.mask_of_draw.size());
    masks.mask_of_draw.resize(first_draw + 1 + own.size(), kNone);
    const Flight::Entry& entry = flight.entries[i];
    if (entry.needs_mask()) add_masks(*entry.run->job().matcher, own, first_draw, masks);
  }
  return masks;
}

// The runs that take a step now, with pages for its worst case.
Runs Scheduler::gather_stepping() {
  const SpeculationConfig& speculation = config_.speculation;
  const bool is_pipelined = config_.pipeline_stages > 1;
  const bool needs_last_token = is_pipelined || speculation.source == ProposalSource::kPromptLookup;
  const auto decodes = [](const auto& run) { return run->prefill_rows_left() == 0; };
  const int64_t most =
      is_pipelined ? ceil_div(std::ranges::count_if(running_, decodes), config_.pipeline_stages) : config_.slots;
  Runs stepping;
  stepping.reserve(running_.size());
  // By index, since making room preempts runs from the end.
  for (size_t i = 0; i < running_.size() && std::ssize(stepping) < most; ++i) {
    Run& run = *running_[i];
    if (run.prefill_rows_left() > 0 || run.tokens_wanted() <= 0) continue;
    if (needs_last_token && run.awaits_draw()) continue;
    // A pipeline drafts after the step, and so from its last row.
    const int32_t rows = 1 + most_proposals(run);
    const int32_t reach = is_pipelined ? rows + speculation.block : std::max(rows, speculation.block);
    const int32_t pages = ceil_div(run.planned_length() + reach, kPageTokens);
    if (pages <= run.job().max_pages && make_room(run, pages)) stepping.push_back(running_[i]);
  }
  return stepping;
}

int32_t Scheduler::most_proposals(const Run& run) const {
  return std::min(config_.speculation.max_proposals, run.tokens_wanted() - 1);
}

// Only a younger run is ever preempted, so the oldest always finishes. The youngest waits, and keeps what it has.
bool Scheduler::make_room(Run& run, int32_t pages) {
  while (!run.grow_to(pages)) {
    if (running_.back().get() == &run || is_releasing_pages()) return false;
    admission_.enqueue(end_run(running_.back()->job().arrival));
    ++totals_.preemptions;
  }
  return true;
}

bool Scheduler::is_releasing_pages() const {
  const bool holds_ended_run = slots_.size() - slots_.free_count() > std::ssize(running_);
  return holds_ended_run || tiers_.has_in_flight(Route::kDeviceToRam) || tiers_.has_in_flight(Route::kRamToDevice) ||
         std::ranges::any_of(flights_, [](const Flight& flight) { return !flight.replaced_pages.empty(); });
}

// With no draft model there is nothing to offer, which makes this plain decoding.
void Scheduler::plan_drafted(const Runs& stepping, StepPlan& plan, Flight& flight) {
  int32_t offered = 0;
  for (const auto& run : stepping) offered += most_proposals(*run);
  const int32_t total = offered > 0 ? speculation_.choose_total(flight.load, offered) : 0;
  flight.load.proposals = total;
  flight.load.runs_draft = total > 0;
  for (const auto& run : stepping) {
    flight.entries.push_back({run, run->plan_step(1 + std::min(most_proposals(*run), total), plan)});
  }
}

void Scheduler::plan_looked_up(const Runs& stepping, StepPlan& plan, Flight& flight) {
  const int32_t width = config_.speculation.max_proposals;
  std::vector<TokenId> proposals(stepping.size() * width);
  flight.lookup_survival.resize(proposals.size());
  for (size_t i = 0; i < stepping.size(); ++i) {
    Job& job = stepping[i]->job();
    job.lookup.propose(job.tokens, std::span(proposals).subspan(i * width, most_proposals(*stepping[i])),
                       std::span(flight.lookup_survival).subspan(i * width));
  }
  const std::vector<int32_t> counts =
      speculation_.choose_each(flight.load, {flight.lookup_survival.data(), flight.load.sequences, width, width});
  for (size_t i = 0; i < stepping.size(); ++i) {
    flight.entries.push_back({stepping[i], stepping[i]->plan_step(1 + counts[i], plan)});
    const auto chosen = std::span(proposals).subspan(i * width, counts[i]);
    plan.tokens.insert(plan.tokens.end(), chosen.begin(), chosen.end());
    flight.load.proposals += counts[i];
  }
}

std::vector<Update> Scheduler::complete(const StepResult& result) {
  ensure(!flights_.empty() && result.outcomes.size() == flights_.front().entries.size(),
         "a result of {} sequences does not answer the oldest plan in flight", result.outcomes.size());
  const Flight& flight = flights_.front();
  learn_from(flight, result);

  std::vector<Update> updates;
  updates.reserve(flight.entries.size());
  std::span<const TokenScore> prompt_scores = result.prompt_scores;
  for (size_t i = 0; i < flight.entries.size(); ++i) {
    const auto& [run, step] = flight.entries[i];
    const Outcome& outcome = result.outcomes[i];
    ensure(step.planned.scored_rows <= std::ssize(prompt_scores) &&
               (!step.planned.wants_scores || outcome.first_draw + outcome.token_count <= std::ssize(result.scores)),
           "a result lacks the scores of sequence {}", i);
    Run::Result part = {.outcome = outcome, .prompt_scores = prompt_scores.first(step.planned.scored_rows)};
    if (step.planned.wants_scores) part.scores = std::span(result.scores).subspan(outcome.first_draw);
    prompt_scores = prompt_scores.subspan(step.planned.scored_rows);
    if (run->has_ended()) continue;

    Update update = run->complete(step, part, flights_.back().replaced_pages);
    tally(outcome, update);
    if (update.finish) {
      arrivals_.erase(end_run(run->job().arrival)->id);
    } else if (step.planned.kind == SequenceKind::kPrefill && (step.snapshot_state || !run->has_prefill_to_publish())) {
      save_prefix(*run);
    }
    if (update.finish || !update.tokens.empty() || !update.prompt_scores.empty()) updates.push_back(std::move(update));
  }
  flights_.pop_front();
  return updates;
}

void Scheduler::learn_from(const Flight& flight, const StepResult& result) {
  ++totals_.steps;
  costs_.observe(flight.load, result.seconds);
  if (flight.load.proposals == 0) return;
  const SpeculationConfig& speculation = config_.speculation;
  const std::vector<float>& survival = flight.load.runs_draft ? result.survival : flight.lookup_survival;
  ensure(std::ssize(survival) >= flight.load.sequences * speculation.block,
         "a result has {} survival figures for {} blocks of {}", survival.size(), flight.load.sequences,
         speculation.block);
  speculation_.observe({survival.data(), flight.load.sequences, speculation.max_proposals, speculation.block},
                       result.outcomes);
}

void Scheduler::tally(const Outcome& outcome, const Update& update) {
  totals_.generated_tokens += std::ssize(update.tokens);
  if (update.finish == FinishReason::kNonFinite) {
    ++totals_.non_finite_failures;
  } else if (outcome.proposed > 0) {
    ++totals_.verify_rounds;
    totals_.proposed_tokens += outcome.proposed;
    totals_.accepted_tokens += outcome.token_count - 1;
    for (int32_t j = 0; j + 1 < outcome.token_count; ++j) ++totals_.accepted_by_position[j];
  }
}

void Scheduler::save_prefix(const Run& run) {
  const Job& job = run.job();
  tiers_.save(job.request.cache_salt, std::span(job.tokens).first(std::min(run.length(), job.length())));
}

std::unique_ptr<Job> Scheduler::end_run(int64_t arrival) {
  const auto place = place_of(running_, arrival);
  save_prefix(**place);
  std::unique_ptr<Job> job = (*place)->end();
  running_.erase(place);
  return job;
}

bool Scheduler::has_work() const { return !arrivals_.empty() || !flights_.empty(); }

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = totals_;
  stats.running = std::ssize(running_);
  stats.waiting = admission_.size();
  stats.total_pages = cache_.pages().size();
  stats.free_pages = cache_.pages().free_count();
  stats.cached_pages = cache_.cached_pages();
  stats.total_states = cache_.states().size();
  stats.free_states = cache_.states().free_count();
  stats.cached_states = cache_.cached_states();
  // Saves are the cache's own business, so an idle server does not seem busy for them.
  if (slots_.free_count() == slots_.size() && !tiers_.has_in_flight(Route::kRamToDevice) &&
      tiers_.has_in_flight(Route::kDeviceToRam)) {
    stats.cached_pages = stats.total_pages - stats.free_pages;
    stats.cached_states = stats.total_states - stats.free_states;
  }
  tiers_.add_stats(stats);
  return stats;
}

std::vector<RunProgress> Scheduler::running() const {
  std::vector<RunProgress> runs;
  runs.reserve(running_.size());
  for (const auto& run : running_) runs.push_back({run->job().id, run->length(), run->page_count()});
  return runs;
}

}  // namespace moat
