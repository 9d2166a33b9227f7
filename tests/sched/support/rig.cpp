#include "sched/support/rig.h"

#include "base/error.h"

namespace moat::fake {

SchedulerConfig small_config() {
  return {.pages = 512, .states = 64, .slots = 16, .max_context = 8192, .max_prefill_rows = 2048};
}

SchedulerConfig k3_config(int32_t max_context) {
  return {.pages = page_table_columns(max_context) + 256 * 64,
          .states = 512,
          .slots = 256,
          .max_context = max_context,
          .max_prefill_rows = 8192,
          .cost = {.fixed_seconds = 8.1e-3,
                   .all_experts_seconds = 44e-3,
                   .chosen_expert_share = 16.0 / 896,
                   .row_seconds = 70e-6,
                   .sequence_seconds = 25e-6,
                   .cached_token_seconds = 7e-9,
                   .prefill_pair_seconds = 3.4e-10,
                   .verify_pair_seconds = 1.2e-9,
                   .draft_fixed_seconds = 1e-3,
                   .draft_sequence_seconds = 8e-6,
                   .draft_cached_token_seconds = 0.7e-9}};
}

SpeculationConfig draft_of_seven(bool trims) {
  return {
      .source = ProposalSource::kDraftModel, .block = 7, .max_proposals = 7, .trims = trims, .max_stepping_rows = 2048};
}

Request request_of(std::vector<TokenId> prompt, int32_t max_tokens) {
  return {.prompt = std::move(prompt), .max_tokens = max_tokens};
}

std::vector<TokenId> joined(std::vector<TokenId> start, const std::vector<TokenId>& rest) {
  start.insert(start.end(), rest.begin(), rest.end());
  return start;
}

int Rig::add(Request request) {
  request.sampler.seed = clients.size();
  scheduler.add(RequestId{clients.size()}, request);
  clients.push_back({std::move(request)});
  return static_cast<int>(clients.size()) - 1;
}

void Rig::cancel(int client) {
  scheduler.cancel(static_cast<RequestId>(client));
  clients[client].is_cancelled = !clients[client].transcript.finish;
}

bool Rig::settle_masks() {
  if (executor.awaits_masks() && scheduler.can_make_masks()) {
    executor.apply_masks(scheduler.make_masks(executor.poll_proposals(true).value()));
  }
  return !executor.awaits_masks();
}

bool Rig::submit() {
  if (!settle_masks() || executor.in_flight() == max_in_flight_) return false;
  std::optional<StepPlan> plan = scheduler.next_plan();
  start_transfers();
  ensure(plan || executor.in_flight() > 0 || scheduler.has_transfers() || !scheduler.has_work(),
         "the scheduler is deadlocked");
  if (!plan) return false;
  executor.submit(plans.emplace_back(std::move(*plan)));
  return true;
}

void Rig::complete() {
  settle_masks();
  const std::optional<StepResult> result = executor.poll(true);
  if (!result) return;
  for (const Update& update : scheduler.complete(*result)) {
    Client& client = clients.at(static_cast<size_t>(update.id));
    Transcript& transcript = client.transcript;
    ensure(!client.is_cancelled && !transcript.finish, "a request is updated after its end");
    ensure(update.prompt_scores.empty() || transcript.tokens.empty(), "prompt scores follow a token");
    ensure(client.cached_tokens == kNone || client.cached_tokens == update.cached_tokens, "cached_tokens changed");
    client.cached_tokens = update.cached_tokens;
    transcript.tokens.insert(transcript.tokens.end(), update.tokens.begin(), update.tokens.end());
    for (const TokenScore& score : update.scores) transcript.logprobs.push_back(score.logprob);
    for (const TokenScore& score : update.prompt_scores) transcript.prompt_logprobs.push_back(score.logprob);
    transcript.finish = update.finish;
  }
}

void Rig::start_transfers() {
  for (Transfer& transfer : scheduler.take_transfers()) executor.start_transfer(std::move(transfer));
}

void Rig::finish_transfer() {
  start_transfers();
  if (holds_transfers) return;
  if (const auto result = executor.finish_transfer(holds_route)) scheduler.complete(*result);
}

void Rig::step() {
  while (submit()) continue;
  complete();
  finish_transfer();
}

void Rig::drain() {
  constexpr size_t kMaxTurns = 200'000;
  for (size_t turns = 0; scheduler.has_work() || scheduler.has_transfers(); ++turns) {
    ensure(turns < kMaxTurns, "the scheduler makes no progress");
    step();
  }
  while (checked_clients_ < clients.size()) check_client(clients[checked_clients_++]);
  const SchedulerStats stats = scheduler.stats();
  ensure(stats.free_pages + stats.cached_pages == stats.total_pages, "pages have leaked");
  ensure(stats.free_states + stats.cached_states == stats.total_states, "states have leaked");
  ensure(stats.running == 0 && stats.waiting == 0, "an idle scheduler counts requests");
}

const Rig::Client& Rig::serve(Request request) {
  const int client = add(std::move(request));
  drain();
  return clients[client];
}

int64_t Rig::prefill_rows() const {
  int64_t rows = 0;
  for (const StepPlan& plan : plans) {
    for (const PlannedSequence& planned : plan.sequences) {
      rows += planned.kind == SequenceKind::kPrefill ? planned.sequence.rows : 0;
    }
  }
  return rows;
}

void Rig::check_client(const Client& client) const {
  const uint64_t seed = client.request.sampler.seed;
  const Transcript truth = replay(client.request);
  const bool failed = client.transcript.finish == FinishReason::kNonFinite;
  ensure(!failed || executor.has_spoilt(seed), "request {} failed for another's NaN", seed);
  ensure(failed || client.is_cancelled ? client.transcript.is_start_of(truth) : client.transcript == truth,
         "request {} differs from the ground truth", seed);
}

}  // namespace moat::fake
