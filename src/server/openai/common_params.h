#pragma once

#include "server/openai/call.h"
#include "server/request_fields.h"

namespace moat::openai {

// Takes the fields that chat and text completions share.
Call read_common_params(Fields& body, const ServedModel& model);

// The tokenizer adds no token to a prompt, so either value of add_special_tokens is honoured.
inline void accept_special_tokens_option(Fields& body) { body.boolean("add_special_tokens"); }

}  // namespace moat::openai
