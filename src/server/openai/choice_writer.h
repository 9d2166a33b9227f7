#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/openai/call.h"
#include "server/reply_sink.h"

namespace moat::openai {

// Writes one entry of `choices`. Both kinds of output are members of a JSON object, less the index and finish reason.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  // For a stream: the chunks that carry this delta. There is at least one if it has a finish.
  virtual std::vector<std::string> chunks(const ChoiceDelta& delta) = 0;

  // For a whole reply. Text is made as deltas come, so the end of a long reply holds up no other.
  virtual void gather(const ChoiceDelta& delta) = 0;
  virtual std::string whole() = 0;
};

// The arguments must outlive the writer. `tokenizer` may be null.
std::unique_ptr<ChoiceWriter> make_chat_writer(const Call& call, const Tokenizer& tokenizer);
std::unique_ptr<ChoiceWriter> make_completion_writer(const Call& call, int32_t choice, const Tokenizer* tokenizer);

// A token as a JSON string in log-probabilities. Distinct tokens get distinct names, also if they are not valid UTF-8.
std::string token_name(TokenId token, const ReplyOptions& options, const Tokenizer* tokenizer);

}  // namespace moat::openai
