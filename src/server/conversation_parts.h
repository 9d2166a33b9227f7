#pragma once

#include <map>
#include <string>
#include <string_view>

#include "server/job.h"
#include "text/json_field.h"

// Builds a Conversation for the APIs that send a turn as a list of blocks or items.
namespace moat {

// Not empty, and short enough to be repeated in the prompt.
const std::string& read_tool_name(const JsonField& field);

// The text of an object or array in a parsed body, which alone keeps the order of keys. It is empty if not at hand.
struct JsonSource {
  std::string text;

  JsonSource operator[](std::string_view key) const;
  // Always `count` of them.
  std::vector<JsonSource> items(size_t count) const;
  // `field` is the same object, parsed.
  std::string object_text(const JsonField& field) const;
};

struct ToolDeclaration {
  std::string name;
  std::string description;
  JsonField schema;
  JsonSource schema_source;
  JsonField strict;
  std::string examples_json;  // empty if there are none
};

// One tool, or several joined by commas, as a chat completion gives them: the prompt is the same whatever the API.
struct ToolsJson {
  std::string canonical;
  std::string as_sent;

  void append(const ToolsJson& more);
  std::string canonical_list() const;
  void offer_in(Conversation& conversation) const;
};

class ToolSet {
 public:
  // `place` is blamed if the name is taken.
  const ToolsJson& add(const ToolDeclaration& tool, const JsonField& place);
  const ToolsJson& find(const JsonField& name) const;

 private:
  std::map<std::string, ToolsJson> json_by_name_;
};

class History {
 public:
  void add(ChatMessage message) { messages_.push_back(std::move(message)); }
  // The last message if it has that role, or else a new one.
  ChatMessage& turn_of(Role role);
  void add_call(ToolCall call);
  void add_result(const JsonField& call_id, std::vector<std::string> content);

  std::vector<ChatMessage> take() { return std::move(messages_); }

 private:
  std::vector<ChatMessage> messages_;
  std::map<std::string, std::string> tool_by_call_id_;
};

// Both APIs have an opaque field that clients must send back with a past turn. The server keeps nothing, so that field
// carries the reasoning itself, behind a version tag.
std::string pack_reasoning(std::string_view reasoning);
// Empty for another server's field.
std::string unpack_reasoning(std::string_view packed);

// Makes `conversation` the job's prompt. `place` is blamed if the model cannot chat.
void set_conversation(Conversation conversation, const JsonField& place, const ServedModel& model, Job& job);

}  // namespace moat
