#include "loadgen/reply_stream.h"

#include "base/error.h"
#include "loadgen/json_reading.h"
#include "text/json.h"

namespace moat::loadgen {

std::optional<double> Outcome::tpot_ms() const {
  if (!first_token || output_tokens <= first_chunk_tokens || last_token <= *first_token) return std::nullopt;
  return 1e3 * (last_token - *first_token) / static_cast<double>(output_tokens - first_chunk_tokens);
}

void ReplyStream::push(std::string_view bytes, double now_seconds) {
  for (size_t end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    read_line(pending_.append(bytes.substr(0, end)), now_seconds);
    pending_.clear();
    bytes.remove_prefix(end + 1);
  }
  pending_.append(bytes);
}

void ReplyStream::read_line(std::string_view line, double now_seconds) {
  constexpr std::string_view kData = "data:";
  if (outcome_.failure || !line.starts_with(kData)) return;
  line.remove_prefix(std::min(line.find_first_not_of(' ', kData.size()), line.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line == "[DONE]") {
    has_finished_ = true;
  } else if (!line.empty()) {
    try {
      read_chunk(line, now_seconds);
    } catch (const InputError&) {
      outcome_.failure = {"malformed", std::string(line)};
    }
  }
}

void ReplyStream::read_chunk(std::string_view data, double now_seconds) {
  const nlohmann::json chunk = parse_json(data);
  if (!member(chunk, "error").is_null() || text_of(member(chunk, "object")) == "error") {
    outcome_.failure = {"stream_error", std::string(data)};
    return;
  }
  const nlohmann::json& usage = member(chunk, "usage");
  const std::optional<int32_t> tokens_so_far = count_of(member(usage, "completion_tokens"));
  if (tokens_so_far) {
    outcome_.has_usage = true;
    outcome_.output_tokens = *tokens_so_far;
    outcome_.input_tokens = count_of(member(usage, "prompt_tokens")).value_or(0);
    if (const auto cached = count_of(member(member(usage, "prompt_tokens_details"), "cached_tokens"))) {
      outcome_.cached_tokens = cached;
    }
  }

  const nlohmann::json& choice = first_item(member(chunk, "choices"));
  const nlohmann::json& delta = member(choice, "delta");
  const std::string_view answer = text_of(delta.is_null() ? member(choice, "text") : member(delta, "content"));
  std::string_view reasoning = text_of(member(delta, "reasoning_content"));
  if (reasoning.empty()) reasoning = text_of(member(delta, "reasoning"));
  const nlohmann::json& ids = member(choice, "token_ids");
  for (const nlohmann::json& id : ids) text_.token_ids.push_back(count_of(id).value_or(0));
  text_.answer += answer;
  text_.reasoning += reasoning;

  const bool has_answer = !answer.empty() || !member(delta, "tool_calls").empty() || (delta.is_null() && !ids.empty());
  const bool is_final = !member(choice, "finish_reason").is_null();
  has_finished_ = has_finished_ || is_final;
  if (has_answer || !reasoning.empty()) {
    counted_tokens_ += std::max<int64_t>(std::ssize(ids), 1);
    if (!outcome_.first_token) {
      outcome_.first_token = now_seconds;
      outcome_.first_chunk_tokens = std::max<int64_t>(tokens_so_far.value_or(0), counted_tokens_);
    }
    if (has_answer && !outcome_.first_answer) outcome_.first_answer = now_seconds;
    outcome_.last_token = now_seconds;
  } else if (is_final) {
    outcome_.last_token = now_seconds;  // the last tokens may have had no text
  }
}

void ReplyStream::finish(const Failure& failure, double now_seconds) {
  outcome_.ended = now_seconds;
  if (!outcome_.failure) outcome_.failure = failure;
  read_line(pending_, now_seconds);
  if (!outcome_.has_usage) {
    outcome_.output_tokens = counted_tokens_;
    outcome_.input_tokens = outcome_.wanted_input_tokens;
  }
  if (outcome_.failure) return;
  if (!has_finished_) {
    outcome_.failure = {"truncated", "the reply has neither a finish_reason nor [DONE]"};
  } else if (outcome_.output_tokens == 0) {
    outcome_.failure = {"no_tokens", "the reply ended without a token"};
  } else if (!outcome_.first_token) {
    // Its tokens had no text, as when a short reply holds only markup.
    outcome_.first_token = outcome_.last_token = now_seconds;
  }
}

}  // namespace moat::loadgen
