#include "server/openai/reply.h"

#include <ctime>
#include <utility>

#include "server/json_writing.h"
#include "server/openai/choice_writer.h"
#include "text/utf8.h"

namespace moat::openai {
namespace {

constexpr std::string_view kLastEvent = "data: [DONE]\n\n";

std::string string_or_null(std::string_view text) { return text.empty() ? "null" : json_string(text); }

std::string usage_member(const Usage& usage) {
  return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens + usage.completion_tokens,
                     usage.cached_tokens);
}

std::string choice_object(int32_t index, std::string_view members, std::optional<Finish> finish) {
  return fmt::format(R"({{"index":{},{},"finish_reason":{}}})", index, members,
                     string_or_null(finish ? finish_name(*finish) : ""));
}

// What the two forms of reply share.
class Envelope {
 public:
  Envelope(std::shared_ptr<const Call> call, const TextModel& text, std::string_view id) : call_(std::move(call)) {
    const bool is_chat = call_->job.conversation.has_value();
    const char* chat_object = options().streams ? "chat.completion.chunk" : "chat.completion";
    head_ =
        fmt::format(R"("id":"{}","object":"{}","created":{},"model":{})", id, is_chat ? chat_object : "text_completion",
                    std::time(nullptr), json_string(options().model_name));
    if (is_chat && options().returns_prompt_ids) {
      first_members_ = ",\"prompt_token_ids\":" + json_list(call_->job.prompts.front());
    }
    for (int32_t choice = 0; choice < call_->job.choices(); ++choice) {
      writers_.push_back(is_chat ? make_chat_writer(*call_, *text.tokenizer)
                                 : make_completion_writer(*call_, choice, text.tokenizer.get()));
    }
  }

  const ReplyOptions& options() const { return call_->reply; }
  int32_t choices() const { return call_->job.choices(); }
  ChoiceWriter& writer(int32_t choice) { return *writers_[choice]; }

  std::string wrap(std::string_view choices, std::string_view last_members) {
    return fmt::format(R"({{{},"choices":[{}]{}{}}})", head_, choices, std::exchange(first_members_, {}), last_members);
  }

 private:
  std::shared_ptr<const Call> call_;
  std::string head_;
  std::string first_members_;  // a stream has them only in its first chunk
  std::vector<std::unique_ptr<ChoiceWriter>> writers_;
};

class WholeReply final : public ReplySink {
 public:
  WholeReply(Envelope envelope, std::shared_ptr<http::Responder> responder)
      : envelope_(std::move(envelope)), responder_(std::move(responder)), choices_(envelope_.choices()) {}

  void add(int32_t choice, const ChoiceDelta& delta, const Usage& /*so_far*/) override {
    ChoiceWriter& writer = envelope_.writer(choice);
    writer.gather(delta);
    if (delta.finish) choices_[choice] = choice_object(choice, writer.whole(), delta.finish);
  }

  void finish(const Usage& usage) override {
    std::string choices;
    for (std::string& choice : choices_) append_item(choices, std::exchange(choice, {}));
    responder_->respond({.body = envelope_.wrap(choices, usage_member(usage))});
  }

  void fail(const ApiError& error) override { responder_->respond(error_response(error)); }

 private:
  Envelope envelope_;
  std::shared_ptr<http::Responder> responder_;
  std::vector<std::string> choices_;
};

class StreamedReply final : public ReplySink {
 public:
  StreamedReply(Envelope envelope, std::shared_ptr<http::Responder> responder)
      : envelope_(std::move(envelope)), responder_(std::move(responder)) {
    responder_->begin_events();
  }

  void add(int32_t choice, const ChoiceDelta& delta, const Usage& so_far) override {
    const ReplyOptions& options = envelope_.options();
    const char* no_usage = options.streams_final_usage ? ",\"usage\":null" : "";
    const std::string usage = options.streams_running_usage ? usage_member(so_far) : no_usage;
    const std::vector<std::string> chunks = envelope_.writer(choice).chunks(delta);
    std::string events;
    for (const std::string& chunk : chunks) {
      const std::optional<Finish> finish = &chunk == &chunks.back() ? delta.finish : std::nullopt;
      append_event(envelope_.wrap(choice_object(choice, chunk, finish), usage), events);
    }
    if (!events.empty()) responder_->send_events(events);
  }

  void finish(const Usage& usage) override {
    std::string events;
    if (envelope_.options().streams_final_usage) append_event(envelope_.wrap("", usage_member(usage)), events);
    responder_->end_events(events += kLastEvent);
  }

  void fail(const ApiError& error) override {
    std::string events;
    append_event(error_response(error).body, events);
    responder_->end_events(events += kLastEvent);
  }

 private:
  static void append_event(std::string_view json, std::string& events) {
    events.append("data: ").append(json).append("\n\n");
  }

  Envelope envelope_;
  std::shared_ptr<http::Responder> responder_;
};

}  // namespace

http::Response error_response(const ApiError& error) {
  return {.status = error.status(),
          .body = fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                              json_string(to_valid_utf8(error.what())),
                              error.status() < 500 ? "invalid_request_error" : "server_error",
                              string_or_null(to_valid_utf8(error.param())), string_or_null(error.code()))};
}

std::unique_ptr<ReplySink> make_reply_sink(std::shared_ptr<const Call> call, const TextModel& text,
                                           std::shared_ptr<http::Responder> responder, std::string_view id) {
  Envelope envelope(std::move(call), text, id);
  if (envelope.options().streams) return std::make_unique<StreamedReply>(std::move(envelope), std::move(responder));
  return std::make_unique<WholeReply>(std::move(envelope), std::move(responder));
}

}  // namespace moat::openai
