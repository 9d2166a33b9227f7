#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/types.h"
#include "text/json.h"

// Replies are written straight to text: a JSON tree for each token would cost more than all the rest of its handling.
namespace moat {

std::string json_list(std::span<const TokenId> ids);
// JSON has no infinities, so -9999 stands for an impossible token, as in OpenAI's replies.
std::string json_logprob(float logprob);

// Adds to the inside of a list or an object, with a comma unless `items` is empty.
void append_item(std::string& items, std::string_view item);

}  // namespace moat
