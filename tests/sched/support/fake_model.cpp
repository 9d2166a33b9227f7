#include "sched/support/fake_model.h"

#include <algorithm>

#include "support/scrambled_grammar.h"

namespace moat::fake {

Drawer::Drawer(const Sampler& sampler, std::span<const LogitBias> biases, std::span<const TokenId> prompt)
    : has_penalties_(sampler.has_penalties()), key_(sampler.seed) {
  for (const LogitBias& bias : biases) key_ = random_bits(key_, bias.token);
  if (!has_penalties_) return;
  for (const TokenId token : prompt) key_ += random_bits(1, token);
}

TokenId Drawer::draw(uint64_t digest, TokenMask mask) const {
  auto token = static_cast<TokenId>(random_bits(digest, key_) % kVocabulary);
  while (!test::allows(mask, token)) token = (token + 1) % kVocabulary;
  return token;
}

bool Transcript::is_start_of(const Transcript& whole) const {
  const auto starts = [](const auto& a, const auto& b) { return std::ranges::mismatch(a, b).in1 == a.end(); };
  return starts(tokens, whole.tokens) && starts(logprobs, whole.logprobs) &&
         starts(prompt_logprobs, whole.prompt_logprobs);
}

Transcript replay(const Request& request) {
  Transcript transcript = {.finish = FinishReason::kLength};
  uint64_t digest = take_in(0, request.prompt[0]);
  for (const TokenId token : std::span(request.prompt).subspan(1)) {
    if (request.scores_prompt) transcript.prompt_logprobs.push_back(logprob(digest, token));
    digest = take_in(digest, token);
  }
  Drawer drawer(request.sampler, request.biases, request.prompt);
  const std::unique_ptr<Matcher> matcher = request.grammar ? request.grammar->start() : nullptr;
  while (std::ssize(transcript.tokens) < request.max_tokens && transcript.finish == FinishReason::kLength) {
    const TokenId token = drawer.draw(digest, matcher ? matcher->next_mask() : TokenMask());
    if (matcher) matcher->accept(token);
    transcript.tokens.push_back(token);
    if (request.sampler.top_logprobs != kNone) transcript.logprobs.push_back(logprob(digest, token));
    if (std::ranges::count(request.stop_tokens, token) > 0) transcript.finish = FinishReason::kStopToken;
    drawer.count(token);
    digest = take_in(digest, token);
  }
  return transcript;
}

std::vector<TokenId> random_tokens(uint64_t seed, int32_t count) {
  std::vector<TokenId> tokens(count);
  for (int32_t i = 0; i < count; ++i) tokens[i] = static_cast<TokenId>(random_bits(scramble(seed), i) % kVocabulary);
  return tokens;
}

}  // namespace moat::fake
