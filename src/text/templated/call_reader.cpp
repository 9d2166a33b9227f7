#include "text/templated/call_reader.h"

#include <utility>

#include "text/json.h"

namespace moat::templated {
namespace {

using Events = std::vector<ReplyEvent>;
using Kind = ReplyEvent::Kind;

bool is_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t'; }

}  // namespace

CallReader::Status CallReader::take(char byte, Events& events) {
  // A number or a word ends only with the byte after it.
  const bool is_in_word = place_ == Place::kValue && depth_ == 0 && !is_in_string_;
  if (is_in_word && (is_space(byte) || byte == ',' || byte == '}') && !end_value()) return Status::kRefused;

  if (byte == '}' && (place_ == Place::kAfterValue || place_ == Place::kBeforeKey) && !name_.empty()) {
    end(events);
    return Status::kFinished;
  }
  const bool is_in_value = place_ == Place::kKey || place_ == Place::kValue;
  if (!(is_in_value ? take_value_byte(byte) : take_punctuation(byte))) return Status::kRefused;
  if (!name_.empty() && has_arguments_) send(events);
  return Status::kUnfinished;
}

void CallReader::end(Events& events) {
  if (!has_arguments_) arguments_ = "{}";
  send(events);
  events.push_back({.kind = Kind::kCallEnd, .call_index = index_});
}

bool CallReader::take_punctuation(char byte) {
  if (is_space(byte)) return true;
  if (place_ == Place::kBeforeValue || (place_ == Place::kBeforeKey && byte == '"')) {
    place_ = place_ == Place::kBeforeKey ? Place::kKey : Place::kValue;
    return take_value_byte(byte);
  }
  const char wanted = place_ == Place::kBeforeObject ? '{' : place_ == Place::kAfterKey ? ':' : ',';
  if (byte != wanted || place_ == Place::kBeforeKey) return false;
  place_ = place_ == Place::kAfterKey ? Place::kBeforeValue : Place::kBeforeKey;
  return true;
}

bool CallReader::take_value_byte(char byte) {
  const bool is_structure = !is_in_string_;
  if (is_structure) {
    if (byte == '{' || byte == '[') ++depth_;
    if (byte == '<' || ((byte == '}' || byte == ']') && --depth_ < 0)) return false;
  }
  if (byte == '"' && !follows_backslash_) is_in_string_ = !is_in_string_;
  // Models write raw line breaks in strings, which a client's parser would refuse.
  if (!is_structure && !follows_backslash_ && static_cast<uint8_t>(byte) < 0x20) {
    append_json_escaped({&byte, 1}, value_);
  } else {
    value_ += byte;
  }
  follows_backslash_ = is_in_string_ && byte == '\\' && !follows_backslash_;

  const bool is_closed = depth_ == 0 && !is_in_string_ && (byte == '"' || byte == '}' || byte == ']');
  if (place_ == Place::kKey) return !is_closed || end_key();
  if (member_ == Member::kArguments && (has_arguments_ || depth_ > 0)) {
    has_arguments_ = true;
    arguments_ += std::exchange(value_, {});
  }
  return !is_closed || end_value();
}

bool CallReader::end_key() {
  const std::string key = std::exchange(value_, {});
  place_ = Place::kAfterKey;
  member_ = Member::kOther;
  if (key == R"("name")" && name_.empty()) member_ = Member::kName;
  if ((key == R"("arguments")" || key == R"("parameters")") && !has_arguments_) member_ = Member::kArguments;
  return member_ != Member::kOther || only_names_ == nullptr || has_started_ || key == R"("type")";
}

bool CallReader::end_value() {
  const std::optional<std::string> text = unquote_json(std::exchange(value_, {}));
  place_ = Place::kAfterValue;
  // Arguments are sometimes JSON inside a string, as the API sends them.
  if (member_ == Member::kArguments && text && !text->empty()) {
    has_arguments_ = true;
    arguments_ = *text;
  }
  if (member_ != Member::kName) return true;
  if (text && (only_names_ == nullptr || only_names_->contains(*text))) name_ = *text;
  return !name_.empty();
}

void CallReader::send(Events& events) {
  if (!std::exchange(has_started_, true)) events.push_back({Kind::kCallStart, name_, index_, new_call_id()});
  append_event({.kind = Kind::kCallArguments, .text = std::exchange(arguments_, {}), .call_index = index_}, events);
}

}  // namespace moat::templated
