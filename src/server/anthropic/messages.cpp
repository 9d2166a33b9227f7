#include "server/anthropic/messages.h"

#include <fmt/core.h>

#include <utility>

#include "server/request_fields.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat::anthropic {
namespace {

// Claude Code starts its system prompt with this block. It is meant for the server, and it differs between
// conversations, so in the prompt it would defeat the prefix cache.
constexpr std::string_view kBillingBlockStart = "x-anthropic-billing-header:";

constexpr Unsupported kUnsupportedInTool[] = {{"allowed_callers", R"(["direct"])", "the server runs no code"}};

[[noreturn]] void refuse_block(const JsonField& block, std::string_view allowed) {
  const std::string& type = block["type"].string();
  if (type == "image") block.fail("is an image, and images are not supported; send text only");
  block["type"].fail(fmt::format("{} is not supported here; send {}", quoted_excerpt(type), allowed));
}

bool has_type(const JsonField& block, std::string_view type) { return block["type"].string() == type; }

std::vector<JsonField> blocks_of(const JsonField& content) {
  if (content && !content.is_array()) content.fail("must be a string or an array of blocks");
  return content.items();
}

class MessageReader {
 public:
  explicit MessageReader(Tools& tools) : tools_(tools) {}

  void add_system(const JsonField& content) {
    ChatMessage message{.role = Role::kSystem};
    if (content.is_string()) {
      message.content.push_back(content.string());
    } else {
      for (const JsonField& block : blocks_of(content)) add_system_block(block, message);
    }
    if (message.has_content()) history_.add(std::move(message));
    declare_loaded_tools();
  }

  void add(const JsonField& message, const JsonSource& source) {
    message.allow_only({"role", "content"});
    const Role role = message["role"].one_of<Role>(
        {{"user", Role::kUser}, {"assistant", Role::kAssistant}, {"system", Role::kSystem}});
    const JsonField content = message["content"];
    if (!content) content.fail("is required, as a string or an array of blocks");
    if (role == Role::kSystem) return add_system(content);
    if (content.is_string()) return history_.turn_of(role).content.push_back(content.string());
    const std::vector<JsonField> blocks = blocks_of(content);
    // Otherwise the turn would vanish, and the answer before it be continued.
    if (role == Role::kUser && blocks.empty()) content.fail("must hold at least one block");
    if (role == Role::kUser) return add_user_blocks(blocks);
    const std::vector<JsonSource> sources = source["content"].items(blocks.size());
    for (size_t i = 0; i < blocks.size(); ++i) add_assistant_block(blocks[i], sources[i]);
  }

  std::vector<ChatMessage> take() { return history_.take(); }

 private:
  void add_system_block(const JsonField& block, ChatMessage& message) {
    if (has_type(block, "tool_addition")) {
      block["tool"]["type"].require_equal("tool_reference");
      return tools_.load(block["tool"]["name"], loaded_tools_);
    }
    if (!has_type(block, "text")) refuse_block(block, "text");
    const std::string& text = block["text"].string();
    const bool is_billing = text.starts_with(kBillingBlockStart) && text.find('\n') == std::string::npos;
    if (!is_billing) message.content.push_back(text);
  }

  // Results come first, since they must follow their calls.
  void add_user_blocks(const std::vector<JsonField>& blocks) {
    for (const JsonField& block : blocks) {
      if (has_type(block, "tool_result")) add_result(block);
    }
    declare_loaded_tools();
    for (const JsonField& block : blocks) {
      if (has_type(block, "text")) {
        history_.turn_of(Role::kUser).content.push_back(block["text"].string());
      } else if (!has_type(block, "tool_result")) {
        refuse_block(block, "text or tool_result");
      }
    }
  }

  void add_result(const JsonField& result) {
    std::vector<std::string> parts;
    const JsonField content = result["content"];
    if (content.is_string()) {
      parts.push_back(content.string());
    } else {
      for (const JsonField& block : blocks_of(content)) parts.push_back(result_text(block));
    }
    if (const JsonField is_error = result["is_error"]; is_error && is_error.boolean()) {
      (parts.empty() ? parts.emplace_back() : parts.front()).insert(0, "Error: ");
    }
    history_.add_result(result["tool_use_id"], std::move(parts));
  }

  std::string result_text(const JsonField& block) {
    if (has_type(block, "text")) return block["text"].string();
    if (!has_type(block, "tool_reference")) refuse_block(block, "text");
    tools_.load(block["tool_name"], loaded_tools_);
    return block["tool_name"].string() + "\n";
  }

  void add_assistant_block(const JsonField& block, const JsonSource& source) {
    ChatMessage& turn = history_.turn_of(Role::kAssistant);
    if (has_type(block, "text")) {
      turn.content.push_back(block["text"].string());
    } else if (has_type(block, "thinking")) {
      const std::string& shown = block["thinking"].string();
      turn.reasoning += shown.empty() ? unpack_reasoning(block["signature"].string_or_empty()) : shown;
    } else if (has_type(block, "tool_use")) {
      // In the model's own order, or the prompt would part from what is cached.
      history_.add_call({.id = block["id"].string(),
                         .name = read_tool_name(block["name"]),
                         .arguments = source["input"].object_text(block["input"])});
    } else if (!has_type(block, "redacted_thinking")) {  // which only the server that wrote it can read
      refuse_block(block, "text, thinking or tool_use");
    }
  }

  // In place, so that the prompt before it stays cached.
  void declare_loaded_tools() {
    if (loaded_tools_.canonical.empty()) return;
    history_.add({.role = Role::kSystem, .tools_json = std::exchange(loaded_tools_, {}).canonical_list()});
  }

  Tools& tools_;
  History history_;
  ToolsJson loaded_tools_;  // not yet declared
};

}  // namespace

Tools::Tools(const JsonField& field, const JsonSource& source) {
  const std::vector<JsonField> items = field.items();
  const std::vector<JsonSource> sources = source.items(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    const JsonField& item = items[i];
    Fields tool(item);
    if (const JsonField type = tool.take("type"); type && type.string() != "custom") {
      type.fail(fmt::format("{} is one of Anthropic's own tools; send only tools that have an input_schema",
                            quoted_excerpt(type.string())));
    }
    const JsonField examples = tool.take("input_examples");
    const ToolDeclaration declaration{.name = read_tool_name(tool.take("name")),
                                      .description = tool.take("description").string_or_empty(),
                                      .schema = tool.take("input_schema"),
                                      .schema_source = sources[i]["input_schema"],
                                      .strict = tool.take("strict"),
                                      .examples_json = examples ? canonical_json(examples.array()) : ""};
    declaration.schema.object();
    const ToolsJson& json = all_.add(declaration, item["name"]);
    if (tool.boolean("defer_loading").value_or(false)) {
      deferred_.insert(declaration.name);
    } else {
      first_json_.append(json);
    }
    tool.take("cache_control");
    tool.boolean("eager_input_streaming");  // arguments are always sent as they are written
    refuse_unless_neutral(tool, kUnsupportedInTool);
    tool.refuse_rest();
  }
}

void Tools::load(const JsonField& name, ToolsJson& loaded) {
  const ToolsJson& json = all_.find(name);
  if (deferred_.erase(name.string()) > 0) loaded.append(json);
}

const std::string& Tools::require_loaded(const JsonField& name) const {
  all_.find(name);
  if (deferred_.contains(name.string())) name.fail("names a deferred tool; send that tool without defer_loading");
  return name.string();
}

Conversation read_messages(const JsonField& system, const JsonField& messages, const JsonSource& source, Tools& tools) {
  MessageReader reader(tools);
  reader.add_system(system);
  const std::vector<JsonField> items = messages.items();
  if (items.empty()) messages.fail("must hold at least one message");
  const std::vector<JsonSource> sources = source.items(items.size());
  for (size_t i = 0; i < items.size(); ++i) reader.add(items[i], sources[i]);

  Conversation conversation{.messages = reader.take()};
  tools.first_json().offer_in(conversation);
  if (conversation.messages.empty()) messages.fail("must hold some content");
  const ChatMessage& last = conversation.messages.back();
  conversation.continues_last_message = last.role == Role::kAssistant;
  if (!last.tool_calls.empty()) items.back().fail("has a tool_use, so a message with its tool_result must follow");
  return conversation;
}

}  // namespace moat::anthropic
