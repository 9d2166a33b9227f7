#include "server/conversation_parts.h"

#include <fmt/core.h>

#include "server/fields.h"
#include "server/json_writing.h"
#include "text/call_arguments.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr std::string_view kPackedReasoningTag = "moat1:";

std::string object_of(std::initializer_list<std::pair<std::string_view, std::string_view>> members) {
  std::string text;
  for (const auto& [key, json] : members) {
    if (!json.empty()) append_item(text, fmt::format("\"{}\":{}", key, json));
  }
  return "{" + text + "}";
}

// A chat template prints keys in their order, so the second form has the order that models were trained on.
ToolsJson tool_json(const ToolDeclaration& tool) {
  const std::string name = json_string(tool.name);
  const std::string description = tool.description.empty() ? "" : json_string(tool.description);
  const std::string strict = tool.strict ? fmt::format("{}", tool.strict.boolean()) : "";
  const std::string sorted = object_of({{"description", description},
                                        {"input_examples", tool.examples_json},
                                        {"name", name},
                                        {"parameters", tool.schema ? canonical_json(tool.schema.object()) : ""},
                                        {"strict", strict}});
  const std::string usual = object_of({{"name", name},
                                       {"description", description},
                                       {"parameters", tool.schema ? tool.schema_source.object_text(tool.schema) : ""},
                                       {"strict", strict},
                                       {"input_examples", tool.examples_json}});
  return {.canonical = fmt::format(R"({{"function":{},"type":"function"}})", sorted),
          .as_sent = fmt::format(R"({{"type":"function","function":{}}})", usual)};
}

std::string list_or_nothing(std::string_view items) { return items.empty() ? "" : fmt::format("[{}]", items); }

}  // namespace

JsonSource JsonSource::operator[](std::string_view key) const { return {json_member_text(text, key)}; }

std::vector<JsonSource> JsonSource::items(size_t count) const {
  std::vector<JsonSource> sources(count);
  const std::vector<std::string_view> texts = split_json_array(text);
  for (size_t i = 0; i < count && texts.size() == count; ++i) sources[i].text = texts[i];
  return sources;
}

std::string JsonSource::object_text(const JsonField& field) const {
  const nlohmann::json& object = field.object();
  return text.empty() ? canonical_json(object) : text;
}

const std::string& read_tool_name(const JsonField& field) {
  constexpr size_t kMaxBytes = 256;
  if (field.string().empty()) field.fail("must not be empty");
  require_size_at_most(field, kMaxBytes);
  return field.string();
}

void ToolsJson::append(const ToolsJson& more) {
  append_item(canonical, more.canonical);
  append_item(as_sent, more.as_sent);
}

std::string ToolsJson::canonical_list() const { return list_or_nothing(canonical); }

void ToolsJson::offer_in(Conversation& conversation) const {
  conversation.tools_json = canonical_list();
  conversation.tools_as_sent = list_or_nothing(as_sent);
}

const ToolsJson& ToolSet::add(const ToolDeclaration& tool, const JsonField& place) {
  const auto [entry, is_new] = json_by_name_.emplace(tool.name, tool_json(tool));
  if (!is_new) place.fail(fmt::format("repeats {}; give each tool its own name", quoted_excerpt(tool.name)));
  return entry->second;
}

const ToolsJson& ToolSet::find(const JsonField& name) const {
  const auto entry = json_by_name_.find(name.string());
  if (entry == json_by_name_.end()) name.fail(fmt::format("{} is not among the tools", quoted_excerpt(name.string())));
  return entry->second;
}

ChatMessage& History::turn_of(Role role) {
  if (messages_.empty() || messages_.back().role != role) add({.role = role});
  return messages_.back();
}

void History::add_call(ToolCall call) {
  tool_by_call_id_[call.id] = call.name;
  turn_of(Role::kAssistant).tool_calls.push_back(std::move(call));
}

void History::add_result(const JsonField& call_id, std::vector<std::string> content) {
  const auto call = tool_by_call_id_.find(call_id.string());
  if (call == tool_by_call_id_.end()) {
    call_id.fail(fmt::format("{} answers no earlier call; send the call too", quoted_excerpt(call_id.string())));
  }
  add({.role = Role::kTool, .name = call->second, .content = std::move(content), .tool_call_id = call->first});
}

std::string pack_reasoning(std::string_view reasoning) { return fmt::format("{}{}", kPackedReasoningTag, reasoning); }

std::string unpack_reasoning(std::string_view packed) {
  return packed.starts_with(kPackedReasoningTag) ? std::string(packed.substr(kPackedReasoningTag.size())) : "";
}

void set_conversation(Conversation conversation, const JsonField& place, const ServedModel& model, Job& job) {
  if (!model.text.chat_format) place.fail("needs a chat format: " + model.text.why_no_chat_format);
  job.prompts.push_back(model.text.chat_format->render(conversation));
  if (conversation.tool_choice == ToolChoice::kNone) job.max_tool_calls = 0;
  job.conversation = std::move(conversation);
}

}  // namespace moat
