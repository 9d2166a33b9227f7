#pragma once

#include <memory>

#include "text/k3/markup.h"
#include "text/reply.h"
#include "text/tokenizer.h"

namespace moat::k3 {

// `channel` is the one that the prompt left open. `tokenizer` must outlive the parser.
std::unique_ptr<ReplyParser> make_reply_parser(const Tokenizer& tokenizer, const Markers& markers, Channel channel);

}  // namespace moat::k3
