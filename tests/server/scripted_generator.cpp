#include "scripted_generator.h"

#include <algorithm>

#include "base/error.h"
#include "support/files.h"

namespace moat::test {
namespace {

TokenScore score_of(TokenId token) {
  TokenScore score{.logprob = -token / 8.0F};
  for (int rank = 0; rank < kMaxTopLogprobs; ++rank) {
    score.top_tokens[rank] = rank + 1;
    score.top_logprobs[rank] = -(rank + 1) / 8.0F;
  }
  return score;
}

}  // namespace

const TextModel& nano_text() {
  static const TextModel text = load_text_model(kNanoPath);
  return text;
}

std::vector<TokenId> script(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const char letter : text) {
    const size_t control = std::string_view("${}|").find(letter);
    const TokenId byte = letter == '~' ? 0xff : static_cast<uint8_t>(letter);
    tokens.push_back(control == std::string_view::npos ? byte : kEndOfMessage + static_cast<TokenId>(control));
  }
  return tokens;
}

std::vector<Update> play(const Request& request, const std::vector<TokenId>& tokens, const std::vector<int>& steps,
                         std::optional<FinishReason> ending) {
  std::vector<Update> updates;
  for (size_t i = 1; request.scores_prompt && i < request.prompt.size(); ++i) {
    updates.push_back({.prompt_scores = {score_of(request.prompt[i])}});
  }
  if (request.max_tokens == 0) {
    updates.push_back({.finish = FinishReason::kLength});
    return updates;
  }

  size_t step = 0;
  int room = 0;
  for (int32_t i = 0; i < std::ssize(tokens); ++i, --room) {
    if (room == 0) {
      room = steps[std::min(step++, steps.size() - 1)];
      updates.emplace_back();
    }
    Update& update = updates.back();
    update.tokens.push_back(tokens[i]);
    if (request.sampler.top_logprobs != kNone) update.scores.push_back(score_of(tokens[i]));
    if (i + 1 == request.max_tokens) update.finish = FinishReason::kLength;
    if (std::ranges::count(request.stop_tokens, tokens[i]) > 0) update.finish = FinishReason::kStopToken;
    if (update.finish) return updates;
  }
  if (ending) updates.push_back({.finish = ending});
  return updates;
}

RequestId ScriptedGenerator::submit(Request request, Listener listener) {
  const std::lock_guard lock(mutex_);
  for (Update& update : play(request, tokens, steps, ending)) {
    update.cached_tokens = cached_tokens;
    listener(std::move(update));
  }
  requests_.push_back(std::move(request));
  listeners_.push_back(std::move(listener));
  changed_.notify_all();
  return RequestId{requests_.size() - 1};
}

void ScriptedGenerator::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  cancelled_.insert(id);
  changed_.notify_all();
}

EngineStats ScriptedGenerator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void ScriptedGenerator::set_stats(const EngineStats& stats) {
  const std::lock_guard lock(mutex_);
  stats_ = stats;
}

Request ScriptedGenerator::request(size_t number) {
  std::unique_lock lock(mutex_);
  ensure(changed_.wait_for(lock, kPatience, [&] { return requests_.size() > number; }), "request {} never came",
         number);
  return requests_[number];
}

void ScriptedGenerator::send(size_t number, Update update) {
  request(number);
  const std::lock_guard lock(mutex_);
  listeners_[number](std::move(update));
}

bool ScriptedGenerator::is_cancelled_soon(size_t number) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kPatience, [&] { return cancelled_.contains(RequestId{number}); });
}

bool ScriptedGenerator::is_cancelled(size_t number) const {
  const std::lock_guard lock(mutex_);
  return cancelled_.contains(RequestId{number});
}

size_t ScriptedGenerator::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_.size();
}

}  // namespace moat::test
