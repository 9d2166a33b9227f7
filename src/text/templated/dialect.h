#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/types.h"

namespace moat::templated {

// Where the tokenizer has a token for a marker, only that token counts, and not its spelling in other tokens.
struct Marker {
  std::string_view spelling;
  std::optional<TokenId> token;
};

enum class CallSyntax {
  kTagged,  // <tool_call>{"name": ..., "arguments": ...}</tool_call>, as Qwen3 and Hermes write
  kBare,    // {"name": ..., "parameters": ...} and nothing else, as Llama 3 writes
  kUnknown,
};

// How a model marks up its replies.
struct Dialect {
  bool reasons = false;
  bool pads_first_word = false;
  CallSyntax calls = CallSyntax::kUnknown;
  Marker open_reasoning{"<think>"};
  Marker close_reasoning{"</think>"};
  Marker open_call{"<tool_call>"};
  Marker close_call{"</tool_call>"};
};

// What a call's JSON holds before its arguments.
std::string call_head(CallSyntax syntax, std::string_view name);

}  // namespace moat::templated
