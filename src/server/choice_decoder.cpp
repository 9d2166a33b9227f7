#include "server/choice_decoder.h"

#include <utility>

#include "text/utf8.h"

namespace moat {
namespace {

using Kind = ReplyEvent::Kind;

// Reads a completion, which is all content. Without a tokenizer it has no text.
class PlainTextParser final : public ReplyParser {
 public:
  PlainTextParser(const Tokenizer* tokenizer, bool spells_controls)
      : tokenizer_(tokenizer), spells_controls_(spells_controls) {}

  void push(TokenId token, std::vector<ReplyEvent>& events) override {
    if (tokenizer_ == nullptr || (!spells_controls_ && tokenizer_->is_special(token))) return;
    events.push_back({.text = utf8_.push(tokenizer_->bytes_of(token))});
  }

  void finish(std::vector<ReplyEvent>& events) override { events.push_back({.text = utf8_.finish()}); }

 private:
  const Tokenizer* tokenizer_;
  bool spells_controls_;
  Utf8Decoder utf8_;
};

std::unique_ptr<ReplyParser> make_parser(const Job& job, const TextModel& text) {
  if (job.conversation) return text.chat_format->make_parser(*job.conversation);
  return std::make_unique<PlainTextParser>(text.tokenizer.get(), job.spells_control_tokens);
}

}  // namespace

ChoiceDecoder::ChoiceDecoder(const Job& job, const TextModel& text, StopMatcher stops)
    : job_(job), parser_(make_parser(job, text)), stops_(std::move(stops)) {}

ChoiceDelta ChoiceDecoder::decode(Update update) {
  ChoiceDelta delta{.tokens = std::move(update.tokens),
                    .scores = std::move(update.scores),
                    .prompt_scores = std::move(update.prompt_scores)};
  size_t used = 0;
  while (used < delta.tokens.size() && !delta.finish) {
    const TokenId token = delta.tokens[used++];
    ++tokens_;
    const bool is_stop_token = used == delta.tokens.size() && update.finish == FinishReason::kStopToken;
    if (!is_stop_token || job_.keeps_stop_text) parser_->push(token, parsed_);
    route_parsed_events(delta);
  }
  delta.tokens.resize(used);
  delta.scores.resize(std::min(used, delta.scores.size()));

  if (update.finish && !delta.finish) {
    parser_->finish(parsed_);
    route_parsed_events(delta);
  }
  if (update.finish && !delta.finish) {
    release_held_content(delta);
    delta.finish = update.finish == FinishReason::kLength ? Finish::kLength : natural_finish();
  }
  return delta;
}

void ChoiceDecoder::route_parsed_events(ChoiceDelta& delta) {
  for (ReplyEvent& event : parsed_) {
    if (delta.finish) break;
    // A character may take several tokens.
    const int32_t new_tokens = tokens_ - std::exchange(tokens_at_last_event_, tokens_);
    if (event.kind == Kind::kReasoning) delta.reasoning_tokens += new_tokens;
    if (event.kind == Kind::kContent) {
      route_content(std::move(event.text), delta);
      continue;
    }
    release_held_content(delta);
    if (event.kind == Kind::kCallEnd) ++completed_calls_;
    // With a limit of no calls, this is the start of the first; otherwise it is the end of the last.
    if (event.kind != Kind::kReasoning && completed_calls_ == job_.max_tool_calls) {
      delta.finish = natural_finish();
    } else {
      append_event(std::move(event), delta.events);
    }
  }
  parsed_.clear();
}

void ChoiceDecoder::route_content(std::string text, ChoiceDelta& delta) {
  if (tokens_ > job_.min_tokens) text = stops_.push(text);
  if (stops_.stopped()) {
    delta.stop_string = stops_.matched();
    if (job_.keeps_stop_text) text += stops_.matched();
    delta.finish = natural_finish();
  }
  append_event({.text = std::move(text)}, delta.events);
}

void ChoiceDecoder::release_held_content(ChoiceDelta& delta) { append_event({.text = stops_.finish()}, delta.events); }

}  // namespace moat
