#include "text/k3/reply_parser.h"

#include <cctype>
#include <utility>

#include "text/json.h"
#include "text/utf8.h"

namespace moat::k3 {
namespace {

using Events = std::vector<ReplyEvent>;
using Kind = ReplyEvent::Kind;

// Past this a tag has lost its SEP, and is ended so that it cannot swallow the reply.
constexpr size_t kMaxTagBytes = 1024;

// Turns the calls of one reply into events, and their arguments into the text of a JSON object. What comes out of
// place is dropped, and what starts or ends first ends what is open inside it.
class CallWriter {
 public:
  void start_call(std::string name, Events& events) {
    end_call(events);
    events.push_back({Kind::kCallStart, std::move(name), ++index_, new_call_id()});
    send("{", events);
    state_ = State::kBeforeArguments;
  }

  void start_argument(std::string_view key, bool is_string, Events& events) {
    if (state_ == State::kNoCall) return;
    end_argument(events);
    send((state_ == State::kBeforeArguments ? "" : ",") + quoted(key) + (is_string ? ":\"" : ":"), events);
    state_ = is_string ? State::kInString : State::kInOtherValue;
  }

  void add_text(std::string_view text, Events& events) {
    if (state_ == State::kInString) send(escaped(text), events);
    if (state_ == State::kInOtherValue) held_value_ += text;
  }

  void end_argument(Events& events) {
    if (state_ != State::kInString && state_ != State::kInOtherValue) return;
    const std::string value = std::exchange(held_value_, {});
    send(state_ == State::kInString ? "\"" : is_valid_json(value) ? value : quoted(value), events);
    state_ = State::kAfterArgument;
  }

  void end_call(Events& events) {
    if (state_ == State::kNoCall) return;
    end_argument(events);
    send("}", events);
    events.push_back({.kind = Kind::kCallEnd, .call_index = index_});
    state_ = State::kNoCall;
  }

 private:
  enum class State { kNoCall, kBeforeArguments, kInString, kInOtherValue, kAfterArgument };

  static std::string escaped(std::string_view text) {
    std::string json;
    append_json_escaped(text, json);
    return json;
  }

  static std::string quoted(std::string_view text) { return '"' + escaped(text) + '"'; }

  void send(std::string json, Events& events) const {
    events.push_back({.kind = Kind::kCallArguments, .text = std::move(json), .call_index = index_});
  }

  State state_ = State::kNoCall;
  int32_t index_ = kNone;
  std::string held_value_;
};

// The text that ran on after a tag whose SEP was lost, or was spelled in ordinary tokens.
std::string_view text_after(const Tag& tag, bool opens) {
  // Where attributes belong, the rest may be half of one.
  const bool lacks_attributes =
      opens && (tag.name == TagName::kMessage || (tag.name == TagName::kArgument && !tag.type));
  if (lacks_attributes || kSeparatorSpelling.starts_with(tag.rest)) return "";
  return tag.rest.substr(tag.rest.starts_with(kSeparatorSpelling) ? kSeparatorSpelling.size() : 0);
}

class Parser final : public ReplyParser {
 public:
  Parser(const Tokenizer& tokenizer, const Markers& markers, Channel channel)
      : tokenizer_(tokenizer), markers_(markers), channel_(channel) {}

  void push(TokenId token, Events& events) override {
    if (token == markers_.open || token == markers_.close) {
      finish(events);
      tag_text_.emplace();
      tag_opens_ = token == markers_.open;
    } else if (token == markers_.separator) {
      end_tag(TagEnd::kSeparator, events);
    } else if (tokenizer_.is_control(token)) {
      return;
    } else if (tag_text_) {
      *tag_text_ += tokenizer_.bytes_of(token);
      if (tag_text_->size() > kMaxTagBytes) end_tag(TagEnd::kTooLong, events);
    } else {
      add_text(decoder_.push(tokenizer_.bytes_of(token)), events);
    }
  }

  void finish(Events& events) override {
    end_tag(TagEnd::kInterrupted, events);
    add_text(decoder_.finish(), events);
  }

 private:
  enum class TagEnd { kSeparator, kInterrupted, kTooLong };

  void add_text(std::string text, Events& events) {
    if (text.empty()) return;
    if (channel_ == Channel::kTools) return calls_.add_text(text, events);
    events.push_back(
        {.kind = channel_ == Channel::kThink ? Kind::kReasoning : Kind::kContent, .text = std::move(text)});
  }

  void end_tag(TagEnd end, Events& events) {
    if (!tag_text_) return;
    const std::string text = *std::exchange(tag_text_, std::nullopt);
    const Tag tag = read_tag(text);
    if (end == TagEnd::kSeparator) {
      const bool has_longer_name = !tag.rest.empty() && std::isalnum(static_cast<uint8_t>(tag.rest[0])) != 0;
      if (!has_longer_name) apply(tag, events);
    } else if (tag.name != TagName::kUnknown || end == TagEnd::kTooLong) {
      apply(tag, events);
      add_text(decoder_.push(text_after(tag, tag_opens_)), events);
    }
  }

  void apply(const Tag& tag, Events& events) {
    switch (tag.name) {
      case TagName::kUnknown:
        break;
      case TagName::kThink:
        enter(tag_opens_ ? Channel::kThink : Channel::kResponse, events);
        break;
      case TagName::kMessage:
      case TagName::kResponse:
        enter(Channel::kResponse, events);
        break;
      case TagName::kTools:
        enter(tag_opens_ ? Channel::kTools : Channel::kResponse, events);
        break;
      case TagName::kCall:
        if (tag_opens_) channel_ = Channel::kTools;
        calls_.end_call(events);
        if (tag_opens_ && tag.tool) calls_.start_call(*tag.tool, events);
        break;
      case TagName::kArgument:
        calls_.end_argument(events);
        if (tag_opens_ && tag.key) calls_.start_argument(*tag.key, tag.type == "string", events);
        break;
    }
  }

  void enter(Channel channel, Events& events) {
    calls_.end_call(events);
    channel_ = channel;
  }

  const Tokenizer& tokenizer_;
  Markers markers_;
  Channel channel_;  // text outside any channel counts as the response
  Utf8Decoder decoder_;
  CallWriter calls_;
  std::optional<std::string> tag_text_;  // present inside a tag
  bool tag_opens_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> make_reply_parser(const Tokenizer& tokenizer, const Markers& markers, Channel channel) {
  return std::make_unique<Parser>(tokenizer, markers, channel);
}

}  // namespace moat::k3
