#include "text/templated/variables.h"

#include <fmt/core.h>

#include "text/jinja/json.h"
#include "text/jinja/printing.h"
#include "text/templated/dialect.h"
#include "text/utf8.h"

namespace moat::templated {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

Value request_text(std::string_view text) { return Value::string(to_valid_utf8(text)); }
Value own_text(std::string_view text) { return Value::string(text, Source::kTemplate); }

// Some templates build a control token around the role.
Value role_name(Role role) {
  return own_text(role == Role::kSystem      ? "system"
                  : role == Role::kUser      ? "user"
                  : role == Role::kAssistant ? "assistant"
                                             : "tool");
}

// Less those that only add tools, and an empty one that is to be continued.
std::vector<const ChatMessage*> messages_to_write(const Conversation& conversation) {
  std::vector<const ChatMessage*> messages;
  for (const ChatMessage& message : conversation.messages) {
    if (message.tools_json.empty() || message.has_content()) messages.push_back(&message);
  }
  if (conversation.continues_last_message && !continues_text(conversation) && !messages.empty()) messages.pop_back();
  return messages;
}

// Parts are joined as vLLM joins them.
SourcedText content_of(const ChatMessage& message) {
  SourcedText text;
  for (const std::string& part : message.content) {
    if (&part != message.content.data()) text.append("\n", Source::kRequest);
    text.append(to_valid_utf8(part), Source::kRequest);
  }
  return text;
}

Dict message_with(Role role, SourcedText content) {
  Dict fields;
  fields.set("role", role_name(role));
  fields.set("content", Value(std::move(content)));
  return fields;
}

Dict fields_of(const ChatMessage& message, SourcedText content, const Conversation& conversation) {
  SourcedText reasoning(to_valid_utf8(message.reasoning), Source::kRequest);
  if (continues_text(conversation) && &message == &conversation.messages.back()) {
    (message.has_content() ? content : reasoning).append(kCursor, Source::kCursor);
  }
  Dict fields = message_with(message.role, std::move(content));
  if (!message.name.empty()) fields.set("name", request_text(message.name));
  if (reasoning.size() > 0) {
    const Value value(std::move(reasoning));
    fields.set("reasoning_content", value);
    fields.set("thinking", value);
  }
  return fields;
}

std::string_view arguments_of(const ToolCall& call) {
  return call.arguments.empty() ? std::string_view("{}") : call.arguments;
}

Value native_call(const ToolCall& call) {
  const std::optional<Value> arguments = jinja::from_json(arguments_of(call));
  Dict function;
  function.set("name", request_text(call.name));
  function.set("arguments", arguments && arguments->is(Value::Kind::kDict) ? *arguments : request_text(call.arguments));
  Dict fields;
  fields.set("id", request_text(call.id));
  fields.set("type", own_text("function"));
  fields.set("function", Value(std::move(function)));
  return Value(std::move(fields));
}

List read_tools(std::string_view json) {
  return json.empty() ? List() : jinja::from_json(json).value_or(Value()).list();
}

Value member_of(const Value& object, std::string_view key) {
  const Value* const member = object.dict().find(key);
  return member == nullptr ? Value() : *member;
}

Dict with_first(const Value& object, std::initializer_list<std::string_view> keys) {
  Dict fields;
  for (const std::string_view key : keys) {
    if (object.dict().find(key) != nullptr) fields.set(key, {});
  }
  for (const auto& [key, value] : object.dict().members()) fields.set(key, value);
  return fields;
}

// As models have seen tools in training, which sorted keys are not.
Value in_usual_order(const Value& tool) {
  Dict fields = with_first(tool, {"type"});
  fields.set("function", Value(with_first(member_of(tool, "function"), {"name", "description", "parameters"})));
  return Value(std::move(fields));
}

void append_tagged(std::string_view tag, const SourcedText& body, SourcedText& out) {
  out.append(fmt::format("{}<{}>\n", out.size() == 0 ? "" : "\n", tag), Source::kTemplate);
  out.append(body);
  out.append(fmt::format("\n</{}>", tag), Source::kTemplate);
}

void append_tools_note(const List& tools, SourcedText& out) {
  Dict input;
  input.set("tools", Value(tools));
  jinja::Budget budget(input);
  jinja::TextBuilder note(budget);
  note.add(out.size() == 0 ? "You can call these tools:\n" : "\n\nYou can call these tools:\n");
  for (const Value& tool : tools) {
    jinja::print_json(tool, {}, note);
    note.add("\n");
  }
  note.add("\nTo call one, write its name and its arguments like this:");
  out.append(note.take_text());
  append_tagged("tool_call", {call_head(CallSyntax::kTagged, "...") + "{...}}", Source::kTemplate}, out);
}

}  // namespace

bool continues_text(const Conversation& conversation) {
  if (!conversation.continues_last_message || conversation.messages.empty()) return false;
  return conversation.messages.back().has_content() || !conversation.messages.back().reasoning.empty();
}

List offered_tools(const Conversation& conversation) {
  const bool has_order = !conversation.tools_as_sent.empty();
  List tools;
  if (conversation.tool_choice == ToolChoice::kNone) return tools;
  if (has_order) tools = read_tools(conversation.tools_as_sent);
  const auto add_sorted = [&](std::string_view json) {
    for (const Value& tool : read_tools(json)) tools.push_back(in_usual_order(tool));
  };
  if (!has_order) add_sorted(conversation.tools_json);
  for (const ChatMessage& message : conversation.messages) add_sorted(message.tools_json);
  return tools;
}

// Read once for each choice, so not from `tools_as_sent`, whose size the prompt's does not bound.
std::set<std::string> offered_tool_names(const Conversation& conversation) {
  std::set<std::string> names;
  if (conversation.tool_choice == ToolChoice::kNone) return names;
  const auto add = [&](std::string_view json) {
    for (const Value& tool : read_tools(json)) names.insert(member_of(member_of(tool, "function"), "name").bytes());
  };
  add(conversation.tools_json);
  for (const ChatMessage& message : conversation.messages) add(message.tools_json);
  return names;
}

List native_messages(const Conversation& conversation) {
  List messages;
  for (const ChatMessage* message : messages_to_write(conversation)) {
    Dict fields = fields_of(*message, content_of(*message), conversation);
    if (message->role == Role::kTool) fields.set("tool_call_id", request_text(message->tool_call_id));
    List calls;
    for (const ToolCall& call : message->tool_calls) calls.push_back(native_call(call));
    if (!calls.empty()) fields.set("tool_calls", Value(std::move(calls)));
    messages.emplace_back(std::move(fields));
  }
  return messages;
}

List messages_with_tools_as_text(const Conversation& conversation, const List& tools) {
  const ChatMessage empty_system{.role = Role::kSystem};
  std::vector<const ChatMessage*> source = messages_to_write(conversation);
  if (!tools.empty() && (source.empty() || source[0]->role != Role::kSystem))
    source.insert(source.begin(), &empty_system);

  List messages;
  SourcedText results;
  for (size_t i = 0; i < source.size(); ++i) {
    SourcedText content = content_of(*source[i]);
    if (source[i]->role == Role::kTool) {
      append_tagged("tool_response", content, results);
      const bool is_last = i + 1 == source.size() || source[i + 1]->role != Role::kTool;
      if (is_last) messages.emplace_back(message_with(Role::kUser, std::exchange(results, {})));
      continue;
    }
    if (i == 0 && !tools.empty()) append_tools_note(tools, content);
    for (const ToolCall& call : source[i]->tool_calls) {
      const std::string json = fmt::format("{}{}}}", call_head(CallSyntax::kTagged, call.name), arguments_of(call));
      append_tagged("tool_call", {to_valid_utf8(json), Source::kRequest}, content);
    }
    messages.emplace_back(fields_of(*source[i], std::move(content), conversation));
  }
  return messages;
}

}  // namespace moat::templated
