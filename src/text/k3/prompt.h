#pragma once

#include <vector>

#include "text/conversation.h"
#include "text/k3/markup.h"
#include "text/tokenizer.h"

namespace moat::k3 {

std::vector<TokenId> render_prompt(const Tokenizer& tokenizer, const Markers& markers,
                                   const Conversation& conversation);

// The channel that the prompt leaves open.
Channel reply_channel(const Conversation& conversation);

}  // namespace moat::k3
