#include "text/k3/chat_format.h"

#include "base/error.h"
#include "text/k3/prompt.h"
#include "text/k3/reply_parser.h"
#include "text/k3/reply_shape.h"
#include "text/utf8.h"

namespace moat::k3 {
namespace {

class Format final : public ChatFormat {
 public:
  Format(std::shared_ptr<const Tokenizer> tokenizer, const Markers& markers)
      : tokenizer_(std::move(tokenizer)), markers_(markers) {}

  std::vector<TokenId> render(const Conversation& conversation) const override {
    if (!conversation.template_arguments.empty()) {
      throw InputError("chat_template_kwargs does not support {}; it takes thinking, enable_thinking, thinking_effort",
                       quoted_excerpt(conversation.template_arguments.begin()->first));
    }
    return render_prompt(*tokenizer_, markers_, conversation);
  }

  std::unique_ptr<ReplyParser> make_parser(const Conversation& conversation) const override {
    return make_reply_parser(*tokenizer_, markers_, reply_channel(conversation));
  }

  // [EOS] is not how a turn ends, but nothing of use follows it.
  std::vector<TokenId> stop_tokens() const override {
    std::vector<TokenId> tokens = {markers_.end_of_message};
    if (const std::optional<TokenId> eos = tokenizer_->find_control("[EOS]")) tokens.push_back(*eos);
    return tokens;
  }

  std::optional<ReplyShape> shape_reply(const Conversation& conversation, const ReplyDemand& demand) const override {
    return k3::shape_reply(markers_, reply_channel(conversation), demand);
  }

 private:
  std::shared_ptr<const Tokenizer> tokenizer_;
  Markers markers_;
};

}  // namespace

std::unique_ptr<ChatFormat> make_chat_format(std::shared_ptr<const Tokenizer> tokenizer) {
  const std::optional<TokenId> open = tokenizer->find_control("<|open|>");
  const std::optional<TokenId> close = tokenizer->find_control("<|close|>");
  const std::optional<TokenId> separator = tokenizer->find_control(kSeparatorSpelling);
  const std::optional<TokenId> end_of_message = tokenizer->find_control("<|end_of_msg|>");
  if (!open || !close || !separator || !end_of_message) return nullptr;
  return std::make_unique<Format>(std::move(tokenizer), Markers{*open, *close, *separator, *end_of_message});
}

}  // namespace moat::k3
