#pragma once

#include <set>

#include "text/conversation.h"
#include "text/jinja/value.h"

// A conversation as the values that chat templates expect.
namespace moat::templated {

// Stands after the text that is to be continued. Its space shows whether the template trims that text.
inline constexpr std::string_view kCursor = "| ";

// Whether the reply goes on from text in the last message.
bool continues_text(const Conversation& conversation);

// The request's tools and those that its messages add; none if the model may not call any.
jinja::List offered_tools(const Conversation& conversation);
std::set<std::string> offered_tool_names(const Conversation& conversation);

jinja::List native_messages(const Conversation& conversation);

// For a template that knows nothing of tools: they are described in a system message, calls are tagged in the
// assistant's content, and results come from the user.
jinja::List messages_with_tools_as_text(const Conversation& conversation, const jinja::List& tools);

}  // namespace moat::templated
