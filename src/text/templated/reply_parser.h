#pragma once

#include <memory>
#include <set>
#include <string>

#include "text/reply.h"
#include "text/templated/dialect.h"
#include "text/tokenizer.h"

namespace moat::templated {

// Where the prompt leaves off.
enum class ReplyPlace { kStart, kReasoningStart, kReasoning, kContentStart, kContent, kAfterCall };

// A marker counts only where it makes sense, and is text elsewhere; with no `tools`, that goes for all of a call.
// Keeps references to `tokenizer` and `dialect`.
std::unique_ptr<ReplyParser> make_reply_parser(const Tokenizer& tokenizer, const Dialect& dialect, ReplyPlace place,
                                               std::set<std::string> tools);

}  // namespace moat::templated
