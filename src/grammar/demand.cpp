#include "grammar/demand.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat {
namespace {

// Arguments are an object whatever the schema leaves unsaid, and a tool with no schema takes none.
std::string parameters_of(const nlohmann::json& function) {
  const auto given = function.find("parameters");
  if (given == function.end() || !given->is_object() || given->empty()) return R"({"type":"object","properties":{}})";
  nlohmann::json schema = *given;
  schema["type"] = "object";
  return canonical_json(schema);
}

void add_tools(const std::string& tools_json, const Conversation& conversation, SchemaBudget& budget,
               std::vector<ReplyDemand::Tool>& tools) {
  if (tools_json.empty()) return;
  for (const nlohmann::json& tool : parse_json(tools_json)) {
    const nlohmann::json& function = tool.at("function");
    const auto& name = function.at("name").get_ref<const std::string&>();
    if (conversation.tool_choice == ToolChoice::kNamed && name != conversation.chosen_tool) continue;
    try {
      tools.push_back({name, prepare_schema(parameters_of(function), budget)});
    } catch (const InputError& error) {
      throw InputError("in the schema of {}, {}", quoted_excerpt(name), error.what());
    }
  }
}

}  // namespace

bool demands_call(const Conversation& conversation) {
  return conversation.tool_choice == ToolChoice::kRequired || conversation.tool_choice == ToolChoice::kNamed;
}

bool demands_structure(const Conversation& conversation) {
  return demands_call(conversation) || conversation.response_format != ResponseFormat::kText;
}

std::optional<std::string> demanded_content(const Conversation& conversation, SchemaBudget& budget) {
  if (demands_call(conversation)) return std::nullopt;
  const bool has_schema = conversation.response_format == ResponseFormat::kJsonSchema;
  return prepare_schema(has_schema ? std::string_view(conversation.response_schema_json) : R"({"type":"object"})",
                        budget);
}

std::vector<ReplyDemand::Tool> offered_tools(const Conversation& conversation, SchemaBudget& budget) {
  std::vector<ReplyDemand::Tool> tools;
  if (conversation.tool_choice == ToolChoice::kNone) return tools;
  add_tools(conversation.tools_json, conversation, budget, tools);
  for (const ChatMessage& message : conversation.messages) add_tools(message.tools_json, conversation, budget, tools);
  return tools;
}

}  // namespace moat
