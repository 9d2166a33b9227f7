#pragma once

#include <map>
#include <memory>
#include <string>

#include "text/chat_format.h"
#include "text/json_tokenizer/tokenizer.h"

// The chat of a model that comes with a Jinja template. See docs/text.md.
namespace moat::templated {

struct ChatSettings {
  std::string chat_template;
  std::string tool_template;                          // empty unless chats with tools have their own
  std::map<std::string, std::string> special_tokens;  // spellings, by names such as bos_token
};

// Throws an InputError that says why, if a template cannot write the simplest chat.
std::unique_ptr<ChatFormat> make_chat_format(std::shared_ptr<const JsonTokenizer> tokenizer,
                                             const ChatSettings& settings);

}  // namespace moat::templated
