#pragma once

#include <memory>

#include "text/chat_format.h"
#include "text/tokenizer.h"

namespace moat::k3 {

// Null if the tokenizer lacks K3's control tokens.
std::unique_ptr<ChatFormat> make_chat_format(std::shared_ptr<const Tokenizer> tokenizer);

}  // namespace moat::k3
