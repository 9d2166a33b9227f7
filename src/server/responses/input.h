#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/conversation_parts.h"

namespace moat::responses {

struct NamespacedName {
  std::string space;
  std::string name;
};
// By the name that the model sees, which is "space.name".
using NamespacedTools = std::map<std::string, NamespacedName>;

struct Tools {
  ToolSet all;
  NamespacedTools namespaced;
  ToolsJson json;
};

Tools read_tools(const JsonField& field, const JsonSource& source);

std::vector<ChatMessage> read_input(const JsonField& instructions, const JsonField& input);

}  // namespace moat::responses
