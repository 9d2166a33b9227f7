#include <algorithm>
#include <utility>

#include "server/json_writing.h"
#include "server/openai/choice_writer.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat::openai {
namespace {

// The four parallel lists of a completion's `logprobs`.
class LogprobLists {
 public:
  LogprobLists(const Call& call, const Tokenizer* tokenizer) : call_(call), tokenizer_(tokenizer) {}

  // A prompt's first token has no score. `is_shown` is whether the token is part of the text.
  void add(TokenId token, const TokenScore* score, bool is_shown) {
    append_item(tokens_, name(token));
    append_item(logprobs_, score == nullptr ? "null" : json_logprob(score->logprob));
    append_item(top_logprobs_, score == nullptr ? "null" : top_object(token, *score));
    append_item(offsets_, std::to_string(characters_));
    if (is_shown && tokenizer_ != nullptr) count(utf8_.push(tokenizer_->bytes_of(token)));
  }

  void end_prompt() { count(utf8_.finish()); }

  std::string take() {
    return fmt::format(R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
                       std::exchange(tokens_, {}), std::exchange(logprobs_, {}), std::exchange(top_logprobs_, {}),
                       std::exchange(offsets_, {}));
  }

 private:
  std::string name(TokenId token) const { return token_name(token, call_.reply, tokenizer_); }

  void count(std::string_view text) {
    characters_ += std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
  }

  // The most likely tokens, and the chosen one if it is not among them.
  std::string top_object(TokenId token, const TokenScore& score) const {
    const std::span top(score.top_tokens, call_.job.sampler.top_logprobs);
    std::string members;
    for (size_t rank = 0; rank < top.size(); ++rank) {
      append_item(members, name(top[rank]) + ":" + json_logprob(score.top_logprobs[rank]));
    }
    if (std::ranges::find(top, token) == top.end())
      append_item(members, name(token) + ":" + json_logprob(score.logprob));
    return "{" + members + "}";
  }

  const Call& call_;
  const Tokenizer* tokenizer_;
  std::string tokens_;
  std::string logprobs_;
  std::string top_logprobs_;
  std::string offsets_;
  Utf8Decoder utf8_;
  int64_t characters_ = 0;
};

class CompletionWriter final : public ChoiceWriter {
 public:
  CompletionWriter(const Call& call, int32_t choice, const Tokenizer* tokenizer)
      : call_(call), prompt_(call.job.prompt_of(choice)), tokenizer_(tokenizer), logprobs_(call, tokenizer) {
    if (call.reply.echoes_prompt && tokenizer != nullptr) {
      append_json_escaped(tokenizer->decode(std::span(prompt_).subspan(unechoed_tokens())), text_);
    }
    if (call.reply.returns_prompt_ids) prompt_ids_member_ = ",\"prompt_token_ids\":" + json_list(prompt_);
    if (call.job.scores_prompt) add_prompt_score(nullptr);
  }

  // Even with no text, so that a client can time every step.
  std::vector<std::string> chunks(const ChoiceDelta& delta) override {
    gather(delta);
    return {whole()};
  }

  void gather(const ChoiceDelta& delta) override {
    for (const ReplyEvent& event : delta.events) append_json_escaped(event.text, text_);
    if (call_.reply.returns_token_ids) token_ids_.insert(token_ids_.end(), delta.tokens.begin(), delta.tokens.end());
    for (const TokenScore& score : delta.prompt_scores) add_prompt_score(&score);
    for (size_t i = 0; i < delta.scores.size(); ++i)
      logprobs_.add(delta.tokens[i], &delta.scores[i], is_shown(delta.tokens[i]));
  }

  std::string whole() override {
    return fmt::format(
        R"("text":"{}","logprobs":{}{}{})", std::exchange(text_, {}),
        call_.job.sampler.top_logprobs == kNone ? "null" : logprobs_.take(),
        call_.reply.returns_token_ids ? ",\"token_ids\":" + json_list(std::exchange(token_ids_, {})) : "",
        std::exchange(prompt_ids_member_, {}));
  }

 private:
  // BOS is not part of the text that the client sent.
  size_t unechoed_tokens() const {
    if (tokenizer_ == nullptr || call_.job.spells_control_tokens) return 0;
    return std::ranges::mismatch(prompt_, tokenizer_->opening_tokens()).in1 - prompt_.begin();
  }

  void add_prompt_score(const TokenScore* score) {
    logprobs_.add(prompt_.at(scored_prompt_tokens_), score, scored_prompt_tokens_ >= unechoed_tokens());
    if (++scored_prompt_tokens_ == prompt_.size()) logprobs_.end_prompt();
  }

  bool is_shown(TokenId token) const {
    return tokenizer_ != nullptr && (call_.job.spells_control_tokens || !tokenizer_->is_special(token));
  }

  const Call& call_;
  const std::vector<TokenId>& prompt_;
  const Tokenizer* tokenizer_;
  size_t scored_prompt_tokens_ = 0;
  // Not yet written.
  std::string text_;  // escaped
  std::vector<TokenId> token_ids_;
  std::string prompt_ids_member_;
  LogprobLists logprobs_;
};

}  // namespace

std::unique_ptr<ChoiceWriter> make_completion_writer(const Call& call, int32_t choice, const Tokenizer* tokenizer) {
  return std::make_unique<CompletionWriter>(call, choice, tokenizer);
}

}  // namespace moat::openai
