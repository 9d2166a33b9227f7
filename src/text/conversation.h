#pragma once

#include <map>
#include <string>
#include <vector>

namespace moat {

enum class Role { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // normally the text of a JSON object
};

struct ChatMessage {
  Role role = Role::kUser;
  std::string name;                  // the speaker's, or for a tool's result the tool's
  std::vector<std::string> content;  // its text parts
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;  // the call that a tool's result answers
  std::string tools_json;    // the tools that a system message adds; empty if none

  bool has_content() const {
    for (const std::string& part : content) {
      if (!part.empty()) return true;
    }
    return false;
  }
};

enum class ThinkingEffort { kOff, kLow, kHigh, kMax };
enum class ToolChoice { kAuto, kNone, kRequired, kNamed };
enum class ResponseFormat { kText, kJsonObject, kJsonSchema };

// All that decides a chat prompt. Its JSON is in canonical_json's form.
struct Conversation {
  std::vector<ChatMessage> messages;
  bool continues_last_message = false;  // which is then an assistant's, with no calls
  ThinkingEffort thinking = ThinkingEffort::kMax;
  std::string tools_json;  // empty if there are none
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string chosen_tool;  // for kNamed
  ResponseFormat response_format = ResponseFormat::kText;
  std::string response_schema_json;  // for kJsonSchema

  // For a model with a chat template.
  bool states_thinking = false;  // `thinking` is the request's choice, and not the default
  std::string tools_as_sent;     // if not empty, `tools_json` with its keys in the client's order
  std::map<std::string, std::string> template_arguments;  // JSON, by the name of the template's variable
};

}  // namespace moat
