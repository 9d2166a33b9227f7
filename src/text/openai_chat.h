#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "text/conversation.h"
#include "text/json_field.h"

namespace moat {

// The fields of a chat completions body that parse_conversation reads. The others are the caller's to honour or refuse.
inline constexpr std::array<std::string_view, 7> kConversationFields = {
    "messages", "tools", "tool_choice", "response_format", "thinking", "reasoning_effort", "chat_template_kwargs"};

// `body` comes from parse_json. Throws an InputError whose message starts with the field's path and a space, as in
// "messages[2].tool_call_id is required".
Conversation parse_conversation(const nlohmann::json& body);

// OpenAI's levels that K3 lacks go to the nearest one.
ThinkingEffort parse_effort(const JsonField& field);

}  // namespace moat
