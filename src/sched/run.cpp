#include "sched/run.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace moat {

Run::Run(std::unique_ptr<Job> job, Lease slot, PrefixCache::Hit hit, PrefixCache& cache, const SchedulerConfig& config)
    : job_(std::move(job)),
      cache_(cache),
      config_(config),
      slot_(std::move(slot)),
      state_(cache.take_state()),
      hit_snapshot_(std::move(hit.snapshot)),
      prefix_(std::move(hit.prefix)),
      prefill_end_(job_->length()),
      length_(prefix_.token_count()),
      planned_length_(length_) {
  if (!state_ && hit_snapshot_) {
    // The one state to be had is the snapshot itself, so the run takes it over.
    hit_snapshot_ = {};
    state_ = cache.take_state();
    hit_snapshot_ = state_;
  }
  for (const int32_t page : prefix_.pages()) {
    unsent_pages_.push_back({slot_.id(), static_cast<int32_t>(unsent_pages_.size()), page});
  }
  ensure(grow_to(ceil_div(prefill_end_, kPageTokens)) && (state_ || config.states == 0),
         "a request of {} tokens was admitted without room for it", prefill_end_);

  // The last boundary that leaves a token to compute serves both the same prompt again and a longer one.
  const int32_t last_boundary = (prefill_end_ - 1) / kPageTokens * kPageTokens;
  const int32_t interval = config.prompt_snapshot_tokens;
  for (int32_t at = round_up(length_ + interval / 2, interval); at + interval / 2 < last_boundary; at += interval) {
    order_prefix(at);
  }
  order_prefix(hit.fork_tokens);
  order_prefix(last_boundary);
  rolling_at_ = std::max(last_boundary + config.decode_snapshot_tokens, round_up(prefill_end_ + 1, kPageTokens));
}

bool Run::grow_to(int32_t pages) {
  while (page_count() < pages) {
    Lease page = cache_.take_page();
    if (!page) return false;
    unsent_pages_.push_back({slot_.id(), page_count(), page.id()});
    own_pages_.push_back(std::move(page));
  }
  return true;
}

int32_t Run::order_prefix(int32_t tokens) {
  if (!prefix_ || tokens <= length_) return 0;
  if (!state_) return tokens;
  const auto after = std::ranges::upper_bound(prefill_snapshots_, tokens);
  const int32_t ordered = after == prefill_snapshots_.begin() ? 0 : after[-1];
  if (ordered == tokens || tokens <= planned_length_) return ordered > length_ ? ordered : 0;
  prefill_snapshots_.insert(after, tokens);
  return tokens;
}

int32_t Run::chunk_rows(int32_t limit) const {
  const int32_t start = planned_length_;
  int32_t end = start + std::min(limit, prefill_rows_left());
  // A chunk scores its first rows, so one that recomputes rows already scored must end with them.
  if (job_->owes_prompt_scores() && start < job_->scored_rows) end = std::min(end, job_->scored_rows);
  const auto first = std::ranges::upper_bound(prefill_snapshots_, start);
  const auto count = std::ranges::upper_bound(prefill_snapshots_, end) - first;
  if (count > 1 || (count == 1 && (*first - start) % kPageTokens != 0)) end = *first;
  return end - start;
}

Run::Step Run::plan_chunk(int32_t rows, StepPlan& plan) {
  const int32_t start = planned_length_;
  const int32_t end = start + rows;
  const bool is_first = !std::exchange(has_started_, true);
  if (is_first) set_up_slot(plan);

  Step step = begin_step(SequenceKind::kPrefill, rows, plan);
  Sequence& sequence = step.planned.sequence;
  step.initial_state = std::move(hit_snapshot_);
  sequence.initial_state = is_first ? step.initial_state.id() : state_.id();

  if (job_->owes_prompt_scores() && start >= job_->scored_rows) {
    step.planned.scored_rows = std::min(end, job_->prompt_tokens - 1) - start;
  }
  const auto tokens = job_->tokens.begin() + start;
  plan.tokens.insert(plan.tokens.end(), tokens, tokens + std::max(rows, step.planned.scored_rows + 1));

  const auto snapshot = std::ranges::upper_bound(prefill_snapshots_, start);
  if (snapshot != prefill_snapshots_.end() && *snapshot <= end) {
    step.snapshot_state = cache_.take_state();
    sequence.snapshot_state = step.snapshot_state.id();
    sequence.snapshot_at = step.snapshot_state ? *snapshot : 0;
  }
  return step;
}

Run::Step Run::plan_step(int32_t rows, StepPlan& plan) {
  Step step = begin_step(rows == 1 ? SequenceKind::kDecode : SequenceKind::kVerify, rows, plan);
  if (prefix_ && state_) order_rolling_snapshot(step);
  return step;
}

Run::Step Run::begin_step(SequenceKind kind, int32_t rows, StepPlan& plan) {
  plan.pages.insert(plan.pages.end(), unsent_pages_.begin(), unsent_pages_.end());
  unsent_pages_.clear();
  const bool emits = planned_length_ + rows >= prefill_end_ && job_->request.max_tokens > 0;
  const PlannedSequence planned = {
      .kind = kind,
      .sequence = {.slot = slot_.id(), .rows = rows, .context = planned_length_, .state = state_.id(), .emits = emits},
      .first_token = static_cast<int32_t>(plan.tokens.size()),
      .wants_scores = emits && job_->request.sampler.top_logprobs != kNone};
  planned_length_ += rows;
  draws_in_flight_ += emits ? 1 : 0;
  return {planned};
}

void Run::set_up_slot(StepPlan& plan) const {
  const Request& request = job_->request;
  SlotSetup setup = {.slot = slot_.id(),
                     .sampler = request.sampler,
                     .first_bias = static_cast<int32_t>(plan.biases.size()),
                     .first_token = static_cast<int32_t>(plan.tokens.size())};
  setup.sampler.bias_count = static_cast<int32_t>(request.biases.size());
  plan.biases.insert(plan.biases.end(), request.biases.begin(), request.biases.end());
  if (request.sampler.has_penalties()) {
    setup.prompt_tokens = job_->prompt_tokens;
    setup.output_tokens = job_->length() - job_->prompt_tokens;
    plan.tokens.insert(plan.tokens.end(), job_->tokens.begin(), job_->tokens.end());
  }
  plan.setups.push_back(setup);
}

// Which step will commit the token is not known under speculation, so every step that might is given the same order.
void Run::order_rolling_snapshot(Step& step) {
  Sequence& sequence = step.planned.sequence;
  const int32_t last_committable = sequence.context + 1;
  if (!rolling_state_) {
    if (rolling_at_ > last_committable) return;
    rolling_state_ = cache_.take_state();
    if (!rolling_state_) {
      rolling_at_ = round_up(last_committable + 1, kPageTokens);
      return;
    }
  }
  step.snapshot_state = rolling_state_;
  sequence.snapshot_state = rolling_state_.id();
  sequence.snapshot_at = rolling_at_;
}

Update Run::complete(const Step& step, const Result& result, std::vector<Lease>& replaced_pages) {
  Update update = {.id = job_->id, .cached_tokens = job_->cached_tokens};
  const auto is_nan = [](const TokenScore& score) { return std::isnan(score.logprob); };
  if (result.outcome.token_count == 0 || std::ranges::any_of(result.prompt_scores, is_nan)) {
    update.finish = FinishReason::kNonFinite;
    return update;
  }

  const Sequence& sequence = step.planned.sequence;
  const int32_t context = length_;
  const int32_t taken_in = step.planned.kind == SequenceKind::kPrefill ? sequence.rows : result.outcome.token_count;
  length_ += taken_in;
  planned_length_ -= sequence.rows - taken_in;

  update.prompt_scores.assign(result.prompt_scores.begin(), result.prompt_scores.end());
  job_->scored_rows += step.planned.scored_rows;
  if (sequence.emits != 0) emit(step, result, update);
  if (!update.finish && length_ >= prefill_end_ && job_->length() == job_->max_length()) {
    update.finish = FinishReason::kLength;
  }
  if (prefix_) publish_pages(replaced_pages);
  if (step.snapshot_state) publish_snapshot(step, context);
  return update;
}

void Run::emit(const Step& step, const Result& result, Update& update) {
  --draws_in_flight_;
  const int32_t count = std::min(result.outcome.token_count, job_->max_length() - job_->length());
  update.tokens.reserve(count);
  for (int32_t j = 0; j < count && !update.finish; ++j) {
    const TokenId token = result.outcome.tokens[j];
    if (job_->matcher && !job_->matcher->accept(token)) {
      update.finish = FinishReason::kNonFinite;  // as when a mask leaves no token
      break;
    }
    job_->tokens.push_back(token);
    update.tokens.push_back(token);
    if (step.planned.wants_scores) update.scores.push_back(result.scores[j]);
    if (std::ranges::binary_search(job_->request.stop_tokens, token)) update.finish = FinishReason::kStopToken;
  }
}

void Run::publish_pages(std::vector<Lease>& replaced_pages) {
  // The model may have run past the cut, into tokens that the job does not have.
  const int32_t known = std::min(length_, job_->length());
  while (prefix_.token_count() + kPageTokens <= known) {
    const int32_t index = prefix_.page_count();
    const auto tokens = std::span(job_->tokens).subspan(prefix_.token_count()).first<kPageTokens>();
    const int32_t cached_page = cache_.extend(prefix_, tokens, own_pages_.front());
    // Keeping its own beside a cached twin, which the prefix pins, could take twice the pages that it was admitted for.
    if (cached_page != own_pages_.front().id()) {
      unsent_pages_.push_back({slot_.id(), index, cached_page});
      replaced_pages.push_back(std::move(own_pages_.front()));
    }
    own_pages_.pop_front();
  }
}

void Run::publish_snapshot(const Step& step, int32_t context) {
  const int32_t at = step.planned.sequence.snapshot_at;
  if (step.planned.kind == SequenceKind::kPrefill) {
    cache_.add_snapshot(prefix_, at, step.snapshot_state, false);
    return;
  }
  // A step commits up to its first row. Later ones in flight carry the same order, to no effect.
  if (at != rolling_at_ || at > context + 1) return;
  cache_.add_snapshot(prefix_, at, std::move(rolling_state_), true);
  if (published_rolling_at_ > 0) cache_.withdraw_snapshot(prefix_, published_rolling_at_);
  published_rolling_at_ = at;
  // The next must be past whatever the plans in flight may commit.
  rolling_at_ = std::max(at + config_.decode_snapshot_tokens, round_up(planned_length_ + 1, kPageTokens));
}

}  // namespace moat
