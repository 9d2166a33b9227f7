#pragma once

#include "grammar/schema.h"
#include "text/conversation.h"
#include "text/reply_shape.h"

// What a conversation demands of its reply.
namespace moat {

bool demands_call(const Conversation& conversation);
// If not, the reply is not constrained at all, and neither are any calls in it.
bool demands_structure(const Conversation& conversation);

// For a conversation that demands structure. Both throw an InputError for a schema that cannot be enforced.
std::optional<std::string> demanded_content(const Conversation& conversation, SchemaBudget& budget);
std::vector<ReplyDemand::Tool> offered_tools(const Conversation& conversation, SchemaBudget& budget);

}  // namespace moat
