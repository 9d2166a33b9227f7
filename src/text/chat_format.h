#pragma once

#include <memory>
#include <vector>

#include "base/types.h"
#include "text/conversation.h"
#include "text/reply.h"
#include "text/reply_shape.h"

namespace moat {

// How a model family writes a chat. Any thread may call it.
class ChatFormat {
 public:
  virtual ~ChatFormat() = default;

  // The whole prompt, up to where the reply starts. No text in `conversation` becomes a control token. Throws an
  // InputError, worded like parse_conversation's, for a conversation that the format cannot express.
  virtual std::vector<TokenId> render(const Conversation& conversation) const = 0;

  // For the reply to that prompt. It must not outlive the format, and keeps no reference to `conversation`.
  virtual std::unique_ptr<ReplyParser> make_parser(const Conversation& conversation) const = 0;

  // The tokens that end a reply.
  virtual std::vector<TokenId> stop_tokens() const = 0;

  // The replies to that prompt which meet the demand, as its parser reads them. Absent if the format has no way to say.
  virtual std::optional<ReplyShape> shape_reply(const Conversation&, const ReplyDemand&) const { return std::nullopt; }
};

}  // namespace moat
