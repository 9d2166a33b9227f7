#include "text/templated/reply_parser.h"

#include <array>
#include <utility>

#include "text/templated/call_reader.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace moat::templated {
namespace {

using Events = std::vector<ReplyEvent>;
using Kind = ReplyEvent::Kind;
using Place = ReplyPlace;

// Works a byte at a time, so that the result cannot depend on how the text falls into tokens. It changes course only at
// ASCII or before a character's first byte, which keeps each event valid UTF-8.
class Parser final : public ReplyParser {
 public:
  Parser(const Tokenizer& tokenizer, const Dialect& dialect, Place place, std::set<std::string> tools)
      : tokenizer_(tokenizer),
        dialect_(dialect),
        tools_(std::move(tools)),
        place_(place),
        awaits_padding_(dialect.pads_first_word && place == Place::kStart) {}

  void push(TokenId token, Events& events) override {
    for (const Marker* marker : markers()) {
      if (marker->token == token) return take_marker_token(*marker, events);
    }
    if (!tokenizer_.is_special(token)) take(decoder_.push(tokenizer_.bytes_of(token)), events);
  }

  void finish(Events& events) override {
    take(decoder_.finish(), events);
    if (call_ && call_->has_started()) call_.reset();
    if (call_) leave_call(events);
    release_partial_marker(events);
    send("", events);
  }

 private:
  std::array<const Marker*, 4> markers() const {
    return {&dialect_.open_reasoning, &dialect_.close_reasoning, &dialect_.open_call, &dialect_.close_call};
  }

  bool offers(CallSyntax syntax) const { return !tools_.empty() && dialect_.calls == syntax; }
  bool is_in_reasoning() const { return place_ == Place::kReasoningStart || place_ == Place::kReasoning; }

  bool expects(const Marker& marker) const {
    if (&marker == &dialect_.open_call) return offers(CallSyntax::kTagged);
    if (&marker == &dialect_.close_call) return place_ == Place::kAfterCall;
    const bool is_at_start = dialect_.reasons && (place_ == Place::kStart || place_ == Place::kReasoningStart);
    return is_at_start || (&marker == &dialect_.close_reasoning && is_in_reasoning());
  }

  void take_marker_token(const Marker& marker, Events& events) {
    take(decoder_.finish(), events);
    if (call_ && !call_->is_in_string()) leave_call(events);
    release_partial_marker(events);
    if (call_ || !expects(marker)) return take(marker.spelling, events);
    obey(marker);
  }

  void obey(const Marker& marker) {
    if (&marker == &dialect_.open_call) return enter_call(marker.spelling);
    held_space_.clear();
    if (&marker == &dialect_.open_reasoning) place_ = Place::kReasoningStart;
    if (&marker == &dialect_.close_reasoning) place_ = Place::kContentStart;
  }

  void take(std::string_view text, Events& events) {
    for (const char byte : text) {
      if (std::exchange(awaits_padding_, false) && byte == ' ') continue;
      if (!call_ && byte == '{' && offers(CallSyntax::kBare) && may_start_bare_call()) enter_call("");
      if (call_ && take_in_call(byte, events)) continue;
      if (!take_in_marker(byte, events)) take_text(byte, events);
    }
  }

  bool may_start_bare_call() const {
    return partial_marker_.empty() && !is_in_reasoning() && place_ != Place::kContent;
  }

  void enter_call(std::string_view opening) {
    call_.emplace(calls_, dialect_.calls == CallSyntax::kBare ? &tools_ : nullptr);
    doubtful_call_ = opening;
  }

  bool take_in_call(char byte, Events& events) {
    const CallReader::Status status = call_->take(byte, events);
    if (status == CallReader::Status::kRefused) {
      leave_call(events);
      return false;
    }
    if (call_->has_started()) {
      held_space_.clear();
      place_ = Place::kAfterCall;
    } else {
      doubtful_call_ += byte;
    }
    if (status == CallReader::Status::kFinished) {
      call_.reset();
      ++calls_;
    }
    return true;
  }

  // What turns out not to be a call is text after all.
  void leave_call(Events& events) {
    if (call_->has_started()) {
      call_->end(events);
      ++calls_;
    } else {
      send(doubtful_call_, events);
    }
    call_.reset();
  }

  // Markers hold '<' only as their first byte, so a failed match cannot hide the start of another.
  bool take_in_marker(char byte, Events& events) {
    if (byte == '<') release_partial_marker(events);
    if (byte != '<' && partial_marker_.empty()) return false;
    const std::string longer = partial_marker_ + byte;
    for (const Marker* marker : markers()) {
      if (marker->token || !expects(*marker) || !marker->spelling.starts_with(longer)) continue;
      partial_marker_ = longer == marker->spelling ? "" : longer;
      if (partial_marker_.empty()) obey(*marker);
      return true;
    }
    release_partial_marker(events);
    return false;
  }

  void release_partial_marker(Events& events) {
    if (!partial_marker_.empty()) send(std::exchange(partial_marker_, {}), events);
  }

  // Templates set markers off with line breaks, which are not part of the text.
  void take_text(char byte, Events& events) {
    const bool is_space = static_cast<uint8_t>(byte) < 0x80 && is_white_space(byte);
    if (place_ == Place::kAfterCall && (is_space || byte == ';')) return;
    if ((place_ == Place::kReasoningStart || place_ == Place::kContentStart) && byte == '\n') return;
    const bool may_precede_marker = place_ == Place::kStart
                                        ? is_space && (dialect_.reasons || !tools_.empty())
                                        : byte == '\n' && (is_in_reasoning() || offers(CallSyntax::kTagged));
    if (may_precede_marker) {
      held_space_ += byte;
    } else {
      send({&byte, 1}, events);
    }
  }

  void send(std::string_view text, Events& events) {
    place_ = is_in_reasoning() ? Place::kReasoning : Place::kContent;
    const Kind kind = is_in_reasoning() ? Kind::kReasoning : Kind::kContent;
    append_event({.kind = kind, .text = std::exchange(held_space_, {}).append(text)}, events);
  }

  const Tokenizer& tokenizer_;
  const Dialect& dialect_;
  std::set<std::string> tools_;
  Place place_;
  bool awaits_padding_;
  Utf8Decoder decoder_;
  std::optional<CallReader> call_;
  int32_t calls_ = 0;
  // Held back, in the order in which they came. At most one of the last two is in use.
  std::string held_space_;
  std::string partial_marker_;
  std::string doubtful_call_;
};

}  // namespace

std::unique_ptr<ReplyParser> make_reply_parser(const Tokenizer& tokenizer, const Dialect& dialect, ReplyPlace place,
                                               std::set<std::string> tools) {
  return std::make_unique<Parser>(tokenizer, dialect, place, std::move(tools));
}

}  // namespace moat::templated
