#include "sched/support/fake_executor.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace moat::fake {
namespace {

bool is_stepping(const PlannedSequence& planned) { return planned.kind != SequenceKind::kPrefill; }

}  // namespace

FakeExecutor::FakeExecutor(SchedulerConfig config, Behaviour behaviour)
    : behaviour(std::move(behaviour)),
      config_(std::move(config)),
      memory_(config_),
      tiers_(config_.tiers, memory_),
      slots_(config_.slots) {}

void FakeExecutor::submit(const StepPlan& plan) {
  check_shape(plan);
  ensure(!awaits_masks(), "a plan came before the masks of the last");
  memory_.begin_plan(plans_, plans_ - in_flight());
  ++plans_;
  for (const SlotSetup& setup : plan.setups) set_up(setup, plan);
  for (const PageAssignment& assignment : plan.pages) memory_.assign(assignment);
  if (!plan.awaits_masks) return run(plan);

  awaiting_masks_ = plan;
  proposals_.clear();
  for (const int32_t rows : share_rows(plan)) {
    proposals_.push_back(propose(plan, plan.sequences[proposals_.size()], rows - 1));
  }
}

void FakeExecutor::apply_masks(const StepMasks& masks) {
  masks_ = masks;
  next_draw_ = 0;
  run(awaiting_masks_.value());
  ensure(next_draw_ == masks.mask_of_draw.size(), "there are more masks than draws");
  awaiting_masks_.reset();
}

TokenMask FakeExecutor::take_mask() {
  const int32_t mask = awaits_masks() ? masks_.mask_of_draw.at(next_draw_++) : kNone;
  return mask == kNone ? TokenMask() : TokenMask(&masks_.words.at(mask), mask_words(kVocabulary));
}

void FakeExecutor::run(const StepPlan& plan) {
  StepResult result;
  StepLoad load = {.runs_draft = plan.runs_draft};
  double tokens = 0;
  const std::vector<int32_t> rows = share_rows(plan);
  for (const PlannedSequence& planned : plan.sequences) {
    if (!is_stepping(planned)) {
      load = load.with_chunk(planned.sequence.context, planned.sequence.rows);
      run_chunk(plan, planned, result);
      continue;
    }
    const int32_t proposals = rows[load.sequences++] - 1;
    load.proposals += proposals;
    load.cached_tokens += slots_.at(planned.sequence.slot).length;
    tokens += std::accumulate(behaviour.survival.begin(), behaviour.survival.begin() + proposals, 1.0);
    run_step(plan, planned, 1 + proposals, result);
  }
  result.seconds = behaviour.seconds(load);
  if (load.prefill_rows == 0) {
    decode_seconds += result.seconds;
    expected_tokens += tokens;
  }
  results_.push_back(std::move(result));
}

std::optional<StepResult> FakeExecutor::poll(bool /*wait*/) {
  if (results_.empty()) return std::nullopt;
  StepResult result = std::move(results_.front());
  results_.pop_front();
  return result;
}

std::optional<TransferResult> FakeExecutor::finish_transfer(std::optional<Route> held) {
  if (tiers_.in_flight().empty()) return std::nullopt;
  const auto place = static_cast<size_t>(luck() * 1024) % tiers_.in_flight().size();
  const Transfer& transfer = tiers_.in_flight()[place];
  if (transfer.route == held) return std::nullopt;
  return tiers_.finish(place, behaviour.good_parts(transfer));
}

void FakeExecutor::check_shape(const StepPlan& plan) const {
  const auto rank = [](const PlannedSequence& planned) { return is_stepping(planned) ? 0 : planned.sequence.rows; };
  ensure(!plan.sequences.empty() && std::ranges::is_sorted(plan.sequences, {}, rank), "sequences are out of order");
  int32_t stepping = 0;
  int32_t most_stepping_rows = 0;
  int32_t prefill_rows = 0;
  for (const PlannedSequence& planned : plan.sequences) {
    const int32_t rows = planned.sequence.rows;
    ensure(rows > 0, "a sequence has no rows");
    ensure((planned.sequence.state == kNone) == (config_.states == 0), "a sequence's state does not suit the model");
    (is_stepping(planned) ? most_stepping_rows : prefill_rows) += rows;
    if (!is_stepping(planned)) continue;
    ++stepping;
    ensure((planned.kind == SequenceKind::kDecode) == (rows == 1) && rows <= 1 + config_.speculation.max_proposals,
           "a stepping sequence has {} rows", rows);
  }
  ensure(prefill_rows <= config_.max_prefill_rows, "a plan has {} prefill rows", prefill_rows);
  ensure(
      plan.stepping_rows >= (plan.runs_draft ? stepping : most_stepping_rows) &&
          plan.stepping_rows <= std::min(most_stepping_rows, std::max(stepping, config_.speculation.max_stepping_rows)),
      "{} sequences share {} rows", stepping, plan.stepping_rows);
}

void FakeExecutor::set_up(const SlotSetup& setup, const StepPlan& plan) {
  memory_.occupy(setup.slot);
  const auto tokens = std::span(plan.tokens).subspan(setup.first_token);
  const auto biases = std::span(plan.biases).subspan(setup.first_bias, setup.sampler.bias_count);
  Slot& slot = slots_[setup.slot];
  slot = {occupants_++, setup.sampler.seed, Drawer(setup.sampler, biases, tokens.first(setup.prompt_tokens))};
  for (const TokenId token : tokens.subspan(setup.prompt_tokens, setup.output_tokens)) slot.drawer.count(token);
}

// All sequences are equally confident, so earlier proposals go first.
std::vector<int32_t> FakeExecutor::share_rows(const StepPlan& plan) const {
  std::vector<int32_t> rows(std::ranges::count_if(plan.sequences, is_stepping));
  for (int32_t spare = plan.stepping_rows; spare > 0;) {
    for (size_t i = 0; i < rows.size() && spare > 0; ++i) {
      if (rows[i] == plan.sequences[i].sequence.rows) continue;
      ++rows[i];
      --spare;
    }
  }
  return rows;
}

std::vector<TokenId> FakeExecutor::draft(int32_t slot, Content context, int32_t count) {
  for (int32_t j = 0; j < config_.speculation.block; ++j) memory_.write_entry(slot, context.tokens + j, 0, {});
  Drawer drawer = slots_[slot].drawer;
  const float bar = luck();
  std::vector<TokenId> proposals;
  for (TokenId token = slots_[slot].last_token; std::ssize(proposals) < count; proposals.push_back(token)) {
    context = context.after(token);
    token = (drawer.draw(context.digest) + (bar < behaviour.survival[proposals.size()] ? 0 : 1)) % kVocabulary;
    drawer.count(token);
  }
  return proposals;
}

std::vector<TokenId> FakeExecutor::propose(const StepPlan& plan, const PlannedSequence& planned, int32_t count) {
  const int32_t slot = planned.sequence.slot;
  if (plan.runs_draft) return draft(slot, memory_.peek(slot, slots_[slot].length), count);
  const auto first = plan.tokens.begin() + planned.first_token;
  return {first, first + count};
}

Content FakeExecutor::begin_sequence(int32_t slot, int32_t context) {
  const Content content = memory_.attend(slot, context, behaviour.checks_every_read);
  ensure(content.spoilt_by == kNone || content.spoilt_by == slots_[slot].occupant, "slot {} reads another's NaN", slot);
  return content;
}

void FakeExecutor::commit(const Sequence& sequence, const Content& state) {
  if (sequence.state == kNone) return;
  memory_.write_state(sequence.slot, sequence.state, state);
  if (sequence.snapshot_state != kNone && sequence.snapshot_at == state.tokens) {
    memory_.write_state(sequence.slot, sequence.snapshot_state, state);
  }
}

void FakeExecutor::run_step(const StepPlan& plan, const PlannedSequence& planned, int32_t rows, StepResult& result) {
  const Sequence& sequence = planned.sequence;
  Slot& slot = slots_[sequence.slot];
  ensure(slot.length <= sequence.context && sequence.emits != 0, "slot {} is past its bound, or silent", sequence.slot);
  Content content = begin_sequence(sequence.slot, slot.length);
  if (sequence.state != kNone) {
    Content state = memory_.read_state(sequence.slot, sequence.state);
    for (const TokenId token : slot.replay_log) commit(sequence, state = state.after(token));
    ensure(state == content, "the state of slot {} does not match its pages", sequence.slot);
  }

  std::vector<TokenId> tokens = awaits_masks() ? proposals_[result.outcomes.size()] : propose(plan, planned, rows - 1);
  tokens.insert(tokens.begin(), slot.last_token);
  if (plan.runs_draft) {
    const auto& claimed = behaviour.claimed_survival.empty() ? behaviour.survival : behaviour.claimed_survival;
    result.survival.insert(result.survival.end(), claimed.begin(), claimed.begin() + config_.speculation.block);
  }
  if (luck() < behaviour.nan_chance) {
    content.spoilt_by = slot.occupant;
    spoilt_seeds_.insert(slot.seed);
  }

  Outcome outcome = {.first_draw = static_cast<int32_t>(result.scores.size()), .proposed = rows - 1};
  for (int32_t j = 0; j < rows; ++j) {
    content = content.after(tokens[j]);
    memory_.write_entry(sequence.slot, slot.length + j, tokens[j], content);
    if (j == 0) commit(sequence, content);
    const TokenMask mask = take_mask();
    if (j > outcome.token_count || tokens[j] != slot.last_token) continue;
    outcome.tokens[outcome.token_count++] = slot.last_token = slot.drawer.draw(content.digest, mask);
    slot.drawer.count(slot.last_token);
    result.scores.push_back({planned.wants_scores ? logprob(content.digest, slot.last_token) : 0});
  }
  slot.length += outcome.token_count;
  slot.replay_log.assign(tokens.begin() + 1, tokens.begin() + outcome.token_count);
  if (content.spoilt_by != kNone) outcome.token_count = 0;
  result.outcomes.push_back(outcome);
}

void FakeExecutor::run_chunk(const StepPlan& plan, const PlannedSequence& planned, StepResult& result) {
  const Sequence& sequence = planned.sequence;
  Slot& slot = slots_[sequence.slot];
  Content content = begin_sequence(sequence.slot, sequence.context);
  if (sequence.state != kNone) {
    const Content initial =
        sequence.initial_state == kNone ? kEmptyContent : memory_.read_state(sequence.slot, sequence.initial_state);
    ensure(initial == content, "slot {} starts from a state that does not match its pages", sequence.slot);
  }
  const int32_t snapshot_row = sequence.snapshot_at - sequence.context;
  ensure(sequence.snapshot_state == kNone || snapshot_row == sequence.rows ||
             (snapshot_row > 0 && snapshot_row < sequence.rows && snapshot_row % kPageTokens == 0),
         "a snapshot is {} rows into a chunk of {}", snapshot_row, sequence.rows);
  if (luck() < behaviour.nan_chance) {
    content.spoilt_by = slot.occupant;
    spoilt_seeds_.insert(slot.seed);
  }

  for (int32_t j = 0; j < sequence.rows; ++j) {
    const TokenId token = plan.tokens.at(planned.first_token + j);
    content = content.after(token);
    memory_.write_entry(sequence.slot, sequence.context + j, token, content);
    commit(sequence, content);
    if (j < planned.scored_rows) {
      result.prompt_scores.push_back({logprob(content.digest, plan.tokens.at(planned.first_token + j + 1))});
    }
  }
  slot.length = content.tokens;
  slot.last_token = slot.drawer.draw(content.digest, take_mask());
  if (sequence.emits != 0) slot.drawer.count(slot.last_token);
  result.outcomes.push_back({.first_draw = static_cast<int32_t>(result.scores.size()),
                             .token_count = content.spoilt_by == kNone ? 1 : 0,
                             .tokens = {slot.last_token}});
  result.scores.push_back({planned.wants_scores ? logprob(content.digest, slot.last_token) : 0});
}

}  // namespace moat::fake
