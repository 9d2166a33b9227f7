#include "text/openai_chat.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/types.h"
#include "text/json.h"
#include "text/json_field.h"
#include "text/utf8.h"

namespace moat {
namespace {

using ToolNames = std::set<std::string>;

// A name is repeated in the prompt for each result, so without a bound a small body could make a huge prompt.
const std::string& tool_name(const JsonField& field) {
  constexpr size_t kMaxBytes = 256;
  if (field.string().size() > kMaxBytes) field.fail(fmt::format("must be at most {} bytes long", kMaxBytes));
  return field.string();
}

// Moonshot's rule for the tools of a message. Those of the request are named as freely as other servers allow.
void require_identifier(const JsonField& field) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789-.";
  const std::string& name = field.string();
  if (name.find_first_not_of(kAllowed) != std::string::npos || kAllowed.find(name[0]) > kAllowed.find('_')) {
    field.fail("must start with a letter or '_', and hold only letters, digits, '_', '-' and '.'");
  }
}

std::string parse_tools(const JsonField& tools, ToolNames& names) {
  const std::vector<JsonField> items = tools.items();
  for (const JsonField& tool : items) {
    tool["type"].require_equal("function");
    const JsonField name = tool["function"]["name"];
    if (tool_name(name).empty()) name.fail("must not be empty");
    if (!names.insert(name.string()).second) {
      name.fail(fmt::format("repeats {}; give each tool its own name", quoted_excerpt(name.string())));
    }
    if (const JsonField parameters = tool["function"]["parameters"]) parameters.object();
  }
  return items.empty() ? "" : canonical_json(tools.array());
}

std::vector<std::string> parse_content(const JsonField& content) {
  if (content.is_string()) return {content.string()};
  if (content && !content.is_array()) content.fail("must be a string or an array of text parts");
  std::vector<std::string> parts;
  for (const JsonField& part : content.items()) {
    const std::string& type = part["type"].string();
    if (type.find("image") != std::string::npos) part.fail("is an image, and images are not supported; send text only");
    part["type"].require_equal("text");
    parts.push_back(part["text"].string());
  }
  return parts;
}

ToolCall parse_call(const JsonField& call) {
  if (call["type"]) call["type"].require_equal("function");
  return {.id = call["id"].string_or_empty(),
          .name = tool_name(call["function"]["name"]),
          .arguments = call["function"]["arguments"].string_or_empty()};
}

void parse_added_tools(const JsonField& tools, ChatMessage& message, ToolNames& names) {
  message.tools_json = parse_tools(tools, names);
  if (message.tools_json.empty()) return;
  for (const JsonField& tool : tools.items()) require_identifier(tool["function"]["name"]);
  if (message.role != Role::kSystem) tools.fail("is allowed only in a system message");
  if (message.has_content()) tools.fail("cannot stand beside content; send them in separate system messages");
}

ChatMessage parse_message(const JsonField& field, ToolNames& names) {
  ChatMessage message;
  message.role = field["role"].one_of<Role>({{"system", Role::kSystem},
                                             {"developer", Role::kSystem},
                                             {"user", Role::kUser},
                                             {"assistant", Role::kAssistant},
                                             {"tool", Role::kTool}});
  message.name = field["name"].string_or_empty();
  message.content = parse_content(field["content"]);
  message.reasoning = field["reasoning_content"].string_or_empty();
  if (message.reasoning.empty()) message.reasoning = field["reasoning"].string_or_empty();
  for (const JsonField& call : field["tool_calls"].items()) message.tool_calls.push_back(parse_call(call));
  parse_added_tools(field["tools"], message, names);

  if (message.role == Role::kTool) {
    message.tool_call_id = field["tool_call_id"].string();
    if (std::string tool = field["tool"].string_or_empty(); !tool.empty()) message.name = std::move(tool);
  }
  if (message.role != Role::kAssistant && (!message.tool_calls.empty() || !message.reasoning.empty())) {
    field["role"].fail("must be 'assistant' in a message with tool_calls or reasoning");
  }
  if (field["function_call"]) field["function_call"].fail("is not supported; use tool_calls");
  if (field["audio"]) field["audio"].fail("is not supported; send text only");
  return message;
}

void parse_messages(const JsonField& messages, Conversation& conversation, ToolNames& names) {
  const std::vector<JsonField> items = messages.items();
  if (items.empty()) messages.fail("must hold at least one message");
  for (const JsonField& item : items) {
    const ChatMessage& message = conversation.messages.emplace_back(parse_message(item, names));
    const JsonField partial = item["partial"];
    if (!partial || !partial.boolean()) continue;
    if (&item != &items.back() || message.role != Role::kAssistant || !message.tool_calls.empty()) {
      partial.fail("is allowed only in the last message, which must be an assistant's with no tool_calls");
    }
    conversation.continues_last_message = true;
  }
}

// Fields are read from the weakest to the strongest, so that all are checked and the strongest decides.
void parse_thinking(const JsonField& body, Conversation& conversation) {
  const JsonField thinking = body["thinking"];
  const JsonField kwargs = body["chat_template_kwargs"];
  thinking.allow_only({"type", "effort", "keep"});

  bool is_on = true;
  ThinkingEffort level = ThinkingEffort::kMax;
  for (const JsonField& field : {body["reasoning_effort"], thinking["effort"], kwargs["thinking_effort"]}) {
    if (!field) continue;
    conversation.states_thinking = true;
    const ThinkingEffort effort = parse_effort(field);
    if (effort == ThinkingEffort::kOff) {
      is_on = false;
    } else {
      level = effort;
    }
  }
  if (thinking["type"]) is_on = thinking["type"].one_of<bool>({{"enabled", true}, {"disabled", false}});
  for (const JsonField& field : {kwargs["enable_thinking"], kwargs["thinking"]}) {
    if (field) is_on = field.boolean();
  }
  if (is_on && thinking["keep"]) thinking["keep"].require_equal("all");
  conversation.thinking = is_on ? level : ThinkingEffort::kOff;
  if (thinking["type"] || kwargs["enable_thinking"] || kwargs["thinking"]) conversation.states_thinking = true;
}

// Those that parse_thinking does not read are the chat format's to honour or refuse.
void parse_template_arguments(const JsonField& kwargs, Conversation& conversation) {
  // They are read again for each choice, and need not reach the prompt, which would bound them.
  constexpr size_t kMaxBytes = 256 * kKiB;
  if (kwargs && canonical_json(kwargs.object()).size() > kMaxBytes) {
    kwargs.fail(fmt::format("must be at most {} bytes long", kMaxBytes));
  }
  for (const std::string& name : kwargs.keys()) {
    if (name == "thinking" || name == "enable_thinking" || name == "thinking_effort") continue;
    conversation.template_arguments[name] = canonical_json(kwargs.object().at(name));
  }
}

void parse_tool_choice(const JsonField& choice, const ToolNames& names, Conversation& conversation) {
  if (!choice) return;
  if (choice.is_string()) {
    conversation.tool_choice = choice.one_of<ToolChoice>(
        {{"auto", ToolChoice::kAuto}, {"none", ToolChoice::kNone}, {"required", ToolChoice::kRequired}});
    if (conversation.tool_choice == ToolChoice::kRequired && names.empty()) choice.fail("'required' needs tools");
    return;
  }
  choice["type"].require_equal("function");
  const JsonField name = choice["function"]["name"];
  if (!names.contains(name.string()))
    name.fail(fmt::format("{} is not among the tools", quoted_excerpt(name.string())));
  conversation.tool_choice = ToolChoice::kNamed;
  conversation.chosen_tool = name.string();
}

void parse_response_format(const JsonField& format, Conversation& conversation) {
  if (!format) return;
  conversation.response_format = format["type"].one_of<ResponseFormat>({{"text", ResponseFormat::kText},
                                                                        {"json_object", ResponseFormat::kJsonObject},
                                                                        {"json_schema", ResponseFormat::kJsonSchema}});
  if (conversation.response_format != ResponseFormat::kJsonSchema) return;
  const JsonField schema = format["json_schema"];
  if (schema["name"].string().empty()) schema["name"].fail("must not be empty");
  if (schema["strict"]) schema["strict"].boolean();
  conversation.response_schema_json = canonical_json(schema["schema"].object());
}

}  // namespace

ThinkingEffort parse_effort(const JsonField& field) {
  return field.one_of<ThinkingEffort>({{"none", ThinkingEffort::kOff},
                                       {"minimal", ThinkingEffort::kLow},
                                       {"low", ThinkingEffort::kLow},
                                       {"medium", ThinkingEffort::kHigh},
                                       {"high", ThinkingEffort::kHigh},
                                       {"xhigh", ThinkingEffort::kMax},
                                       {"max", ThinkingEffort::kMax}});
}

Conversation parse_conversation(const nlohmann::json& body) {
  const JsonField root(body, "body");
  Conversation conversation;
  ToolNames names;
  conversation.tools_json = parse_tools(root["tools"], names);
  parse_messages(root["messages"], conversation, names);
  parse_thinking(root, conversation);
  parse_template_arguments(root["chat_template_kwargs"], conversation);
  parse_tool_choice(root["tool_choice"], names, conversation);
  parse_response_format(root["response_format"], conversation);
  return conversation;
}

}  // namespace moat
