#include "server/anthropic/reply.h"

#include <utility>

#include "server/conversation_parts.h"
#include "server/json_writing.h"
#include "text/utf8.h"

namespace moat::anthropic {
namespace {

using Kind = ReplyBlock::Kind;

std::string_view error_type(const ApiError& error) {
  switch (error.status()) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 409:
      return "conflict_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return error.code() == "engine_failed" ? "api_error" : "overloaded_error";
    default:
      return error.status() < 500 ? "invalid_request_error" : "api_error";
  }
}

std::string error_member(const ApiError& error) {
  return fmt::format(R"("error":{{"type":"{}","message":{}}})", error_type(error),
                     json_string(to_valid_utf8(error.what())));
}

// The three input counts add up to the prompt. Writing to the cache costs nothing more, so it is not set apart.
std::string usage_member(const BlockReply& reply) {
  const Usage& usage = reply.usage;
  return fmt::format(R"("usage":{{"input_tokens":{},"cache_creation_input_tokens":0,"cache_read_input_tokens":{},)"
                     R"("output_tokens":{},"output_tokens_details":{{"thinking_tokens":{}}}}})",
                     usage.prompt_tokens - usage.cached_tokens, usage.cached_tokens, usage.completion_tokens,
                     reply.reasoning_tokens);
}

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(ReplyOptions options, std::string id) : options_(std::move(options)), id_(std::move(id)) {}

  std::string whole(const BlockReply& reply) override {
    std::string blocks;
    for (const ReplyBlock& block : reply.blocks) append_item(blocks, block_object(block));
    return message_object(blocks, stop_members(reply), reply);
  }

  http::Response whole_error(const ApiError& error) override { return error_response(error); }

  // message_start holds the cached tokens, which are known only once the prompt has run.
  void begin(NamedEvents& /*events*/) override {}

  void open_block(const BlockReply& reply, NamedEvents& events) override {
    start_message(reply, events);
    events.add("content_block_start",
               fmt::format(R"({},"content_block":{})", index_member(reply), block_object(reply.blocks.back())));
  }

  void extend_block(const BlockReply& reply, std::string_view text, NamedEvents& events) override {
    const Kind kind = reply.blocks.back().kind;
    if (kind == Kind::kText) add_delta(reply, "text_delta", "text", text, events);
    if (kind == Kind::kCall) add_delta(reply, "input_json_delta", "partial_json", text, events);
    if (kind != Kind::kReasoning) return;
    // An empty delta still shows a client's watchdog that the model is at work.
    add_delta(reply, "thinking_delta", "thinking", options_.shows_thinking ? text : "", events);
  }

  void close_block(const BlockReply& reply, NamedEvents& events) override {
    const ReplyBlock& block = reply.blocks.back();
    if (block.kind == Kind::kReasoning) add_delta(reply, "signature_delta", "signature", signature(block), events);
    events.add("content_block_stop", index_member(reply));
  }

  void end(const BlockReply& reply, NamedEvents& events) override {
    start_message(reply, events);
    events.add("message_delta", fmt::format(R"("delta":{{{}}},{})", stop_members(reply), usage_member(reply)));
    events.add("message_stop", "");
  }

  void fail(const BlockReply& /*reply*/, const ApiError& error, NamedEvents& events) override {
    events.add("error", error_member(error));
  }

 private:
  static std::string index_member(const BlockReply& reply) {
    return fmt::format("\"index\":{}", reply.blocks.size() - 1);
  }

  static void add_delta(const BlockReply& reply, std::string_view type, std::string_view key, std::string_view text,
                        NamedEvents& events) {
    events.add("content_block_delta",
               fmt::format(R"({},"delta":{{"type":"{}","{}":{}}})", index_member(reply), type, key, json_string(text)));
  }

  void start_message(const BlockReply& reply, NamedEvents& events) {
    if (std::exchange(has_started_, true)) return;
    events.add("message_start",
               "\"message\":" + message_object("", R"("stop_reason":null,"stop_sequence":null)", reply));
  }

  std::string message_object(std::string_view blocks, std::string_view stop, const BlockReply& reply) const {
    return fmt::format(R"({{"id":{},"type":"message","role":"assistant","model":{},"content":[{}],{},{}}})",
                       json_string(id_), json_string(options_.model_name), blocks, stop, usage_member(reply));
  }

  std::string block_object(const ReplyBlock& block) const {
    if (block.kind == Kind::kText) return fmt::format(R"({{"type":"text","text":{}}})", json_string(block.text));
    if (block.kind == Kind::kReasoning) {
      return fmt::format(R"({{"type":"thinking","thinking":{},"signature":{}}})",
                         json_string(options_.shows_thinking ? block.text : ""),
                         json_string(block.text.empty() ? "" : signature(block)));
    }
    return fmt::format(R"({{"type":"tool_use","id":{},"name":{},"input":{}}})", json_string(block.call_id),
                       json_string(block.tool), block.is_cut_off || block.text.empty() ? "{}" : block.text);
  }

  std::string signature(const ReplyBlock& block) const {
    return pack_reasoning(options_.shows_thinking ? "" : block.text);
  }

  std::string stop_members(const BlockReply& reply) const {
    std::string_view reason = "end_turn";
    std::string sequence = "null";
    if (reply.finish == Finish::kLength) {
      reason = reply.usage.completion_tokens < options_.max_tokens ? "model_context_window_exceeded" : "max_tokens";
    } else if (reply.finish == Finish::kToolCalls) {
      reason = "tool_use";
    } else if (!reply.stop_string.empty()) {
      reason = "stop_sequence";
      sequence = json_string(reply.stop_string);
    }
    return fmt::format(R"("stop_reason":"{}","stop_sequence":{})", reason, sequence);
  }

  ReplyOptions options_;
  std::string id_;
  bool has_started_ = false;
};

}  // namespace

http::Response error_response(const ApiError& error) {
  return {.status = error.status(), .body = fmt::format(R"({{"type":"error",{}}})", error_member(error))};
}

std::unique_ptr<BlockWriter> make_writer(ReplyOptions options, std::string id) {
  return std::make_unique<MessageWriter>(std::move(options), std::move(id));
}

}  // namespace moat::anthropic
