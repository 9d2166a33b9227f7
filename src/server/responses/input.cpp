#include "server/responses/input.h"

#include <fmt/core.h>

#include <utility>

#include "server/request_fields.h"
#include "text/utf8.h"

namespace moat::responses {
namespace {

constexpr Unsupported kUnsupportedInTool[] = {
    {"allowed_callers", R"(["direct"])", "the server runs no code"},
    {"defer_loading", "false", "there is no tool search"},
};

std::string full_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : fmt::format("{}.{}", space, name);
}

class ToolReader {
 public:
  void add(const JsonField& item, const JsonSource& source) {
    if (item["type"].string() != "namespace") return add_function(item, source, "", "");
    item.allow_only({"type", "name", "description", "tools"});
    const std::string& space = read_tool_name(item["name"]);
    // Said once, with the first tool, or a small body could make a huge prompt.
    std::string preface = item["description"].string_or_empty();
    const std::vector<JsonField> members = item["tools"].items();
    const std::vector<JsonSource> sources = source["tools"].items(members.size());
    for (size_t i = 0; i < members.size(); ++i) add_function(members[i], sources[i], space, std::exchange(preface, {}));
  }

  Tools take() { return std::move(tools_); }

 private:
  void add_function(const JsonField& item, const JsonSource& source, const std::string& space,
                    const std::string& preface) {
    Fields tool(item);
    if (const JsonField type = tool.take("type"); type.string() != "function") {
      type.fail(fmt::format("{} is not supported; send only functions{}", quoted_excerpt(type.string()),
                            type.string() == "web_search" ? " (in Codex, set web_search = \"disabled\")" : ""));
    }
    const std::string& name = read_tool_name(tool.take("name"));
    const std::string description = tool.take("description").string_or_empty();
    const ToolDeclaration declaration{.name = full_name(space, name),
                                      .description = preface.empty() ? description : preface + "\n\n" + description,
                                      .schema = tool.take("parameters"),
                                      .schema_source = source["parameters"],
                                      .strict = tool.take("strict")};
    refuse_unless_neutral(tool, kUnsupportedInTool);
    tool.refuse_rest();
    tools_.json.append(tools_.all.add(declaration, item["name"]));
    if (!space.empty()) tools_.namespaced[declaration.name] = {space, name};
  }

  Tools tools_;
};

std::vector<std::string> read_content(const JsonField& content) {
  if (content.is_string()) return {content.string()};
  if (!content.is_array()) content.fail("must be a string or an array of text parts");
  std::vector<std::string> parts;
  for (const JsonField& part : content.items()) {
    if (part["type"].string() == "input_image") part.fail("is an image, and images are not supported; send text only");
    const auto key = part["type"].one_of<std::string_view>(
        {{"input_text", "text"}, {"output_text", "text"}, {"refusal", "refusal"}});
    parts.push_back(part[key].string());
  }
  return parts;
}

std::string joined_text(const JsonField& parts) {
  std::string text;
  for (const JsonField& part : parts.items()) text += part["text"].string();
  return text;
}

// Clients differ in which of the three copies they keep.
std::string read_reasoning(const JsonField& item) {
  std::string text = joined_text(item["content"]);
  if (text.empty()) text = unpack_reasoning(item["encrypted_content"].string_or_empty());
  return text.empty() ? joined_text(item["summary"]) : text;
}

// One reply's items make one message. Text that follows a finished answer starts another.
ChatMessage& assistant_turn(History& history) {
  const ChatMessage& last = history.turn_of(Role::kAssistant);
  if (last.has_content() && last.tool_calls.empty()) history.add({.role = Role::kAssistant});
  return history.turn_of(Role::kAssistant);
}

void add_message(const JsonField& item, History& history) {
  const Role role = item["role"].one_of<Role>({{"user", Role::kUser},
                                               {"assistant", Role::kAssistant},
                                               {"system", Role::kSystem},
                                               {"developer", Role::kSystem}});
  std::vector<std::string> content = read_content(item["content"]);
  if (role != Role::kAssistant) return history.add({.role = role, .content = std::move(content)});
  ChatMessage& turn = assistant_turn(history);
  for (std::string& part : content) turn.content.push_back(std::move(part));
}

void add_item(const JsonField& item, History& history) {
  const std::string type = item["type"].string_or_empty();
  if (type == "item_reference" || (type.empty() && item["id"] && !item["role"])) {
    item.fail("refers to a stored item, but the server keeps none; send the item itself");
  } else if (type.empty() || type == "message") {
    add_message(item, history);
  } else if (type == "reasoning") {
    assistant_turn(history).reasoning += read_reasoning(item);
  } else if (type == "function_call") {
    const std::string space = item["namespace"] ? read_tool_name(item["namespace"]) : "";
    history.add_call({.id = item["call_id"].string(),
                      .name = full_name(space, read_tool_name(item["name"])),
                      .arguments = item["arguments"].string()});
  } else if (type == "function_call_output") {
    history.add_result(item["call_id"], read_content(item["output"]));
  } else {
    item["type"].fail(fmt::format("{} is not supported; send message, reasoning, function_call or function_call_output",
                                  quoted_excerpt(type)));
  }
}

}  // namespace

Tools read_tools(const JsonField& field, const JsonSource& source) {
  ToolReader reader;
  const std::vector<JsonField> items = field.items();
  const std::vector<JsonSource> sources = source.items(items.size());
  for (size_t i = 0; i < items.size(); ++i) reader.add(items[i], sources[i]);
  return reader.take();
}

std::vector<ChatMessage> read_input(const JsonField& instructions, const JsonField& input) {
  History history;
  if (std::string text = instructions.string_or_empty(); !text.empty()) {
    history.add({.role = Role::kSystem, .content = {std::move(text)}});
  }
  if (input.is_string()) {
    history.add({.role = Role::kUser, .content = {input.string()}});
  } else if (input.is_array()) {
    for (const JsonField& item : input.items()) add_item(item, history);
  } else if (input) {
    input.fail("must be a string or an array of items");
  }
  std::vector<ChatMessage> messages = history.take();
  if (messages.empty()) input.fail("is required, as a string or an array of at least one item");
  return messages;
}

}  // namespace moat::responses
