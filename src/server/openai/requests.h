#pragma once

#include <string_view>

#include "server/openai/call.h"

// From OpenAI's request bodies to jobs. Each function throws an ApiError for any field that it cannot honour.
namespace moat::openai {

Call read_completion(std::string_view body, const ServedModel& model);
Call read_chat(std::string_view body, const ServedModel& model);

// The ids of a /tokenize body, which is a prompt or a chat request.
std::vector<TokenId> read_tokenize(std::string_view body, const ServedModel& model);
// The text of a /detokenize body.
std::string read_detokenize(std::string_view body, const ServedModel& model);

}  // namespace moat::openai
