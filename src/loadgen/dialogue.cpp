#include "loadgen/dialogue.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "loadgen/prose.h"
#include "text/json.h"

namespace moat::loadgen {
namespace {

std::string escaped(std::string_view text) {
  std::string out;
  append_json_escaped(text, out);
  return out;
}

}  // namespace

void Dialogue::append_item(std::string_view json) { prompt_.append(prompt_.empty() ? "" : ",").append(json); }

Outcome Dialogue::add_turn(const Turn& turn) {
  const bool is_first = prompt_.empty();
  bool is_length_known = is_first;
  Outcome asked{.wanted_output_tokens = turn.output_tokens, .is_long = turn.is_long};
  std::string text;
  for (const Piece& piece : turn.pieces) {
    asked.wanted_input_tokens += piece.tokens;
    const uint64_t key = random_bits(salt_, piece.key);
    if (dialect_.api == Api::kTokenIds) {
      for (int32_t i = 0; i < piece.tokens; ++i) append_item(std::to_string(random_bits(key, i) % dialect_.vocabulary));
    } else if (piece.text.empty()) {
      const int32_t tokens = piece.tokens - (is_first && &piece == &turn.pieces.back() ? dialect_.template_tokens : 0);
      text += make_prose(key, std::llround(std::max(tokens, 1) * dialect_.bytes_per_token));
    } else {
      text += escaped(piece.text);
      is_length_known = false;
    }
  }
  if (dialect_.api == Api::kChat) append_item(fmt::format(R"({{"role":"user","content":"{}"}})", text));
  if (dialect_.api == Api::kCompletions) prompt_ += text;

  if (!is_length_known) asked.wanted_input_tokens = 0;
  if (!turn.model_answer.empty()) {
    asked.wanted_output_tokens =
        std::llround(std::ceil(static_cast<double>(turn.model_answer.size()) / dialect_.bytes_per_token));
  }
  return asked;
}

void Dialogue::add_reply(const ReplyText& reply) {
  if (dialect_.api == Api::kChat) {
    const std::string reasoning =
        reply.reasoning.empty() ? "" : fmt::format(R"(,"reasoning_content":"{}")", escaped(reply.reasoning));
    append_item(fmt::format(R"({{"role":"assistant","content":"{}"{}}})", escaped(reply.answer), reasoning));
  } else if (dialect_.api == Api::kCompletions) {
    prompt_ += escaped(reply.answer);
  } else {
    for (const TokenId id : reply.token_ids) append_item(std::to_string(id));
  }
}

std::string Dialogue::body(int64_t output_tokens, bool may_stop) const {
  std::string body = fmt::format(
      R"({{"model":"{}","max_tokens":{},"stream":true,"stream_options":{{"include_usage":true{}}},)",
      escaped(dialect_.model), output_tokens, dialect_.has_extensions ? R"(,"continuous_usage_stats":true)" : "");
  if (dialect_.has_extensions && !may_stop) body += R"("ignore_eos":true,)";
  if (dialect_.has_extensions && dialect_.api == Api::kTokenIds) body += R"("return_token_ids":true,)";
  if (dialect_.temperature) body += fmt::format(R"("temperature":{},)", *dialect_.temperature);
  if (dialect_.api == Api::kCompletions) return fmt::format(R"({}"prompt":"{}"}})", body, prompt_);
  return fmt::format(R"({}"{}":[{}]}})", body, dialect_.api == Api::kChat ? "messages" : "prompt", prompt_);
}

}  // namespace moat::loadgen
