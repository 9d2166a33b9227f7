#include "server/openai/choice_writer.h"

#include "server/json_writing.h"
#include "text/utf8.h"

namespace moat::openai {

std::string token_name(TokenId token, const ReplyOptions& options, const Tokenizer* tokenizer) {
  const std::string_view bytes = options.names_tokens_by_id ? "" : tokenizer->bytes_of(token);
  if (bytes.empty()) return fmt::format("\"token_id:{}\"", token);
  if (is_valid_utf8(bytes)) return json_string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return json_string(name);
}

}  // namespace moat::openai
