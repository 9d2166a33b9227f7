#include <utility>

#include "server/json_writing.h"
#include "server/openai/choice_writer.h"

namespace moat::openai {
namespace {

using Kind = ReplyEvent::Kind;

std::string call_members(std::string_view id, std::string_view name, std::string_view arguments) {
  return fmt::format(R"("id":{},"type":"function","function":{{"name":{},"arguments":{}}})", json_string(id),
                     json_string(name), json_string(arguments));
}

// Empty for an event that a stream does not show.
std::string delta_members(const ReplyEvent& event) {
  switch (event.kind) {
    case Kind::kReasoning:
      return "\"reasoning_content\":" + json_string(event.text);
    case Kind::kContent:
      return "\"content\":" + json_string(event.text);
    case Kind::kCallStart:
      return fmt::format(R"("tool_calls":[{{"index":{},{}}}])", event.call_index,
                         call_members(event.call_id, event.text, ""));
    case Kind::kCallArguments:
      return fmt::format(R"("tool_calls":[{{"index":{},"function":{{"arguments":{}}}}}])", event.call_index,
                         json_string(event.text));
    case Kind::kCallEnd:
      break;
  }
  return "";
}

class ChatWriter final : public ChoiceWriter {
 public:
  ChatWriter(const Call& call, const Tokenizer& tokenizer) : call_(call), tokenizer_(tokenizer) {}

  // A chunk holds one channel, since many clients look only at the first that they find.
  std::vector<std::string> chunks(const ChoiceDelta& delta) override {
    gather_tokens(delta);
    std::vector<std::string> chunks;
    if (!std::exchange(has_begun_, true)) chunks.emplace_back(R"("role":"assistant","content":"")");
    for (const ReplyEvent& event : delta.events) {
      if (std::string members = delta_members(event); !members.empty()) chunks.push_back(std::move(members));
    }
    if (chunks.empty() && (delta.finish || !token_ids_.empty() || !logprobs_.empty())) chunks.emplace_back();
    for (std::string& chunk : chunks) {
      chunk = fmt::format(R"("delta":{{{}}},{})", chunk, &chunk == &chunks.back() ? take_tokens() : kNoLogprobs);
    }
    return chunks;
  }

  void gather(const ChoiceDelta& delta) override {
    gather_tokens(delta);
    for (const ReplyEvent& event : delta.events) reply_.add(event);
  }

  std::string whole() override {
    std::string calls;
    for (const ToolCall& call : reply_.tool_calls) {
      append_item(calls, "{" + call_members(call.id, call.name, call.arguments) + "}");
    }
    return fmt::format(R"("message":{{"role":"assistant","content":{},"reasoning_content":{}{}}},{})",
                       reply_.content.empty() && !calls.empty() ? "null" : json_string(reply_.content),
                       reply_.reasoning.empty() ? "null" : json_string(reply_.reasoning),
                       calls.empty() ? "" : ",\"tool_calls\":[" + calls + "]", take_tokens());
  }

 private:
  static constexpr const char* kNoLogprobs = "\"logprobs\":null";

  void gather_tokens(const ChoiceDelta& delta) {
    if (call_.reply.returns_token_ids) token_ids_.insert(token_ids_.end(), delta.tokens.begin(), delta.tokens.end());
    for (size_t i = 0; i < delta.scores.size(); ++i) {
      const TokenScore& score = delta.scores[i];
      std::string top;
      for (int32_t rank = 0; rank < call_.job.sampler.top_logprobs; ++rank) {
        append_item(top, "{" + logprob_members(score.top_tokens[rank], score.top_logprobs[rank]) + "}");
      }
      append_item(logprobs_,
                  fmt::format(R"({{{},"top_logprobs":[{}]}})", logprob_members(delta.tokens[i], score.logprob), top));
    }
  }

  std::string logprob_members(TokenId token, float logprob) const {
    std::string bytes;
    for (const char byte : tokenizer_.bytes_of(token)) append_item(bytes, std::to_string(static_cast<uint8_t>(byte)));
    return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", token_name(token, call_.reply, &tokenizer_),
                       json_logprob(logprob), bytes);
  }

  std::string take_tokens() {
    std::string members = call_.job.sampler.top_logprobs == kNone
                              ? kNoLogprobs
                              : fmt::format(R"("logprobs":{{"content":[{}]}})", std::exchange(logprobs_, {}));
    if (call_.reply.returns_token_ids) members += ",\"token_ids\":" + json_list(std::exchange(token_ids_, {}));
    return members;
  }

  const Call& call_;
  const Tokenizer& tokenizer_;
  bool has_begun_ = false;
  Reply reply_;
  std::vector<TokenId> token_ids_;
  std::string logprobs_;
};

}  // namespace

std::unique_ptr<ChoiceWriter> make_chat_writer(const Call& call, const Tokenizer& tokenizer) {
  return std::make_unique<ChatWriter>(call, tokenizer);
}

}  // namespace moat::openai
