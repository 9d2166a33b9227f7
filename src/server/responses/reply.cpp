#include "server/responses/reply.h"

#include <ctime>
#include <utility>

#include "server/json_writing.h"
#include "server/openai/reply.h"
#include "text/utf8.h"

namespace moat::responses {
namespace {

using Kind = ReplyBlock::Kind;

// How the text of one kind of item is streamed.
struct Channel {
  std::string_view part_type;   // empty if the text is in no part
  std::string_view part_event;  // before .added and .done
  std::string_view text_event;  // before .delta and .done
  std::string_view done_key;
  std::string_view index_member;
  std::string_view text_members;
  std::string_view part_members;
};
constexpr Channel kOutputText{.part_type = "output_text",
                              .part_event = "content_part",
                              .text_event = "output_text",
                              .done_key = "text",
                              .index_member = R"(,"content_index":0)",
                              .text_members = R"(,"logprobs":[])",
                              .part_members = R"(,"annotations":[],"logprobs":[])"};
constexpr Channel kReasoningText{.part_type = "reasoning_text",
                                 .part_event = "content_part",
                                 .text_event = "reasoning_text",
                                 .done_key = "text",
                                 .index_member = R"(,"content_index":0)"};
constexpr Channel kSummaryText{.part_type = "summary_text",
                               .part_event = "reasoning_summary_part",
                               .text_event = "reasoning_summary_text",
                               .done_key = "text",
                               .index_member = R"(,"summary_index":0)"};
constexpr Channel kArguments{.text_event = "function_call_arguments", .done_key = "arguments"};

std::string part_object(const Channel& channel, std::string_view text) {
  return fmt::format(R"({{"type":"{}","text":{}{}}})", channel.part_type, json_string(text), channel.part_members);
}

std::string part_list(const Channel& channel, std::string_view text) {
  return text.empty() ? "[]" : fmt::format("[{}]", part_object(channel, text));
}

std::string usage_object(const BlockReply& reply) {
  const Usage& usage = reply.usage;
  return fmt::format(R"({{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{},"cache_write_tokens":0}},)"
                     R"("output_tokens":{},"output_tokens_details":{{"reasoning_tokens":{}}},"total_tokens":{}}})",
                     usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens, reply.reasoning_tokens,
                     usage.prompt_tokens + usage.completion_tokens);
}

std::string_view final_status(const BlockReply& reply) {
  return reply.finish == Finish::kLength ? "incomplete" : "completed";
}

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(ReplyOptions options, std::string id) : options_(std::move(options)), id_(std::move(id)) {}

  std::string whole(const BlockReply& reply) override { return response_object(reply, final_status(reply)); }

  http::Response whole_error(const ApiError& error) override { return openai::error_response(error); }

  void begin(NamedEvents& events) override {
    const std::string response = "\"response\":" + response_object({}, kInProgress);
    add("created", response, events);
    add("in_progress", response, events);
  }

  void open_block(const BlockReply& reply, NamedEvents& events) override {
    add_item_event("output_item.added", reply, true, events);
    add_part_event("added", reply, events);
  }

  void extend_block(const BlockReply& reply, std::string_view text, NamedEvents& events) override {
    add_text_event("delta", "delta", text, reply, events);
  }

  void close_block(const BlockReply& reply, NamedEvents& events) override {
    add_text_event("done", channel(reply).done_key, reply.blocks.back().text, reply, events);
    add_part_event("done", reply, events);
    add_item_event("output_item.done", reply, false, events);
  }

  void end(const BlockReply& reply, NamedEvents& events) override {
    add(final_status(reply), "\"response\":" + whole(reply), events);
  }

  // Clients differ: some raise on an event that has an `error`, and others wait for response.failed.
  void fail(const BlockReply& reply, const ApiError& error, NamedEvents& events) override {
    const std::string message = json_string(to_valid_utf8(error.what()));
    const std::string cause = fmt::format(R"("code":{},"message":{},"param":null)",
                                          json_string(error.code().empty() ? "server_error" : error.code()), message);
    events.add("error", fmt::format(R"("sequence_number":{0},{1},"error":{{"type":"server_error",{1}}})",
                                    sequence_number_++, cause));
    const std::string summary = fmt::format(R"({{"code":"server_error","message":{}}})", message);
    add("failed", "\"response\":" + response_object(reply, "failed", summary), events);
  }

 private:
  static constexpr std::string_view kInProgress = "in_progress";

  void add(std::string_view type, std::string_view members, NamedEvents& events) {
    events.add(fmt::format("response.{}", type),
               fmt::format(R"("sequence_number":{},{})", sequence_number_++, members));
  }

  void add_item_event(std::string_view type, const BlockReply& reply, bool is_open, NamedEvents& events) {
    const size_t index = reply.blocks.size() - 1;
    add(type, fmt::format(R"("output_index":{},"item":{})", index, item_object(reply, index, is_open)), events);
  }

  void add_part_event(std::string_view stage, const BlockReply& reply, NamedEvents& events) {
    const Channel& open = channel(reply);
    if (open.part_type.empty()) return;
    add(fmt::format("{}.{}", open.part_event, stage),
        fmt::format(R"({},"part":{})", place_members(reply), part_object(open, reply.blocks.back().text)), events);
  }

  void add_text_event(std::string_view stage, std::string_view key, std::string_view text, const BlockReply& reply,
                      NamedEvents& events) {
    const Channel& open = channel(reply);
    add(fmt::format("{}.{}", open.text_event, stage),
        fmt::format(R"({},"{}":{}{})", place_members(reply), key, json_string(text), open.text_members), events);
  }

  const Channel& channel(const BlockReply& reply) const {
    const Kind kind = reply.blocks.back().kind;
    if (kind == Kind::kReasoning) return options_.has_summary ? kSummaryText : kReasoningText;
    return kind == Kind::kText ? kOutputText : kArguments;
  }

  std::string place_members(const BlockReply& reply) const {
    const size_t index = reply.blocks.size() - 1;
    return fmt::format(R"("item_id":"{}","output_index":{}{})", item_id(reply, index), index,
                       channel(reply).index_member);
  }

  std::string item_id(const BlockReply& reply, size_t index) const {
    const Kind kind = reply.blocks[index].kind;
    const char* prefix = kind == Kind::kReasoning ? "rs" : kind == Kind::kText ? "msg" : "fc";
    return fmt::format("{}_{:016x}{:08x}", prefix, item_id_bits_, index);
  }

  std::string item_object(const BlockReply& reply, size_t index, bool is_open) const {
    const ReplyBlock& block = reply.blocks[index];
    const std::string_view closed_status = block.is_cut_off ? "incomplete" : "completed";
    return fmt::format(R"({{"id":"{}","status":"{}",{}}})", item_id(reply, index),
                       is_open ? kInProgress : closed_status, item_members(block));
  }

  std::string item_members(const ReplyBlock& block) const {
    if (block.kind == Kind::kText) {
      return R"("type":"message","role":"assistant","content":)" + part_list(kOutputText, block.text);
    }
    if (block.kind == Kind::kCall) {
      return fmt::format(R"("type":"function_call","call_id":{},{},"arguments":{})", json_string(block.call_id),
                         name_members(block.tool), json_string(block.text));
    }
    return fmt::format(R"("type":"reasoning","summary":{},"content":{},"encrypted_content":{})",
                       part_list(kSummaryText, options_.has_summary ? block.text : ""),
                       part_list(kReasoningText, block.text),
                       options_.has_packed_reasoning ? json_string(pack_reasoning(block.text)) : "null");
  }

  std::string name_members(const std::string& tool) const {
    const auto found = options_.namespaced_tools.find(tool);
    if (found == options_.namespaced_tools.end()) return "\"name\":" + json_string(tool);
    return fmt::format(R"("namespace":{},"name":{})", json_string(found->second.space),
                       json_string(found->second.name));
  }

  std::string response_object(const BlockReply& reply, std::string_view status, std::string_view error = "null") const {
    std::string items;
    for (size_t index = 0; index < reply.blocks.size(); ++index) append_item(items, item_object(reply, index, false));
    return fmt::format(R"({{"id":{},"object":"response","created_at":{},"status":"{}","error":{},)"
                       R"("incomplete_details":{},"output":[{}],"usage":{},{}}})",
                       json_string(id_), created_at_, status, error,
                       status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null", items,
                       status == kInProgress ? "null" : usage_object(reply), options_.echoed_members);
  }

  ReplyOptions options_;
  std::string id_;
  std::time_t created_at_ = std::time(nullptr);
  uint64_t item_id_bits_ = fresh_random_bits();
  int64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<BlockWriter> make_writer(ReplyOptions options, std::string id) {
  return std::make_unique<ResponseWriter>(std::move(options), std::move(id));
}

}  // namespace moat::responses
