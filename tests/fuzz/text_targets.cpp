#include <algorithm>
#include <array>

#include "base/error.h"
#include "fuzz/targets.h"
#include "grammar/schema.h"
#include "server/anthropic/request.h"
#include "server/openai/requests.h"
#include "server/responses/request.h"
#include "support/files.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat::fuzz {
namespace {

// Reading a request asks only what the model is.
class IdleGenerator final : public Generator {
 public:
  explicit IdleGenerator(int32_t vocab_size)
      : info_{.vocab_size = vocab_size, .max_context = 8192, .eos_tokens = {258}} {}

  const ModelInfo& model() const override { return info_; }
  RequestId submit(Request, Listener) override { throw InternalError("a reader has submitted a request"); }
  void cancel(RequestId) override {}
  EngineStats stats() const override { return {}; }
  std::vector<RequestStatus> list_requests() const override { return {}; }
  void flush_cache(std::function<void(int64_t)>) override {}

 private:
  ModelInfo info_;
};

ServedModel load(const char* folder) {
  TextModel text = load_text_model(folder);
  ensure(text.chat_format != nullptr, "{}", text.why_no_chat_format);
  return {.names = {"m"}, .generator = std::make_shared<IdleGenerator>(text.tokenizer->vocab_size()), .text = text};
}

// One with K3's format, and one with a template.
std::span<const ServedModel> models() {
  static const std::array kModels = {load(test::kNanoPath), load("tests/fuzz/chat-model")};
  return kModels;
}

// What the engine takes on trust.
void check_requests(const Job& job, const ServedModel& model) {
  for (const Request& request : make_requests(job, model)) {
    const auto is_token = [&](TokenId id) { return id >= 0 && id < model.info().vocab_size; };
    ensure(!request.prompt.empty() && std::ranges::all_of(request.prompt, is_token), "a bad prompt was accepted");
    ensure(request.max_tokens >= 0 && std::ssize(request.prompt) + request.max_tokens <= model.info().max_context,
           "a request passes the context");
  }
}

template <auto kRead>
void read_request(std::string_view body) {
  const ServedModel& model = models()[body.size() % 2];
  try {
    check_requests(kRead(body, model).job, model);
  } catch (const InputError& error) {
    ensure(is_valid_utf8(error.what()), "an error for the client is not UTF-8: {}", error.what());
    throw;
  }
}

void read_token_request(std::string_view body) {
  const ServedModel& model = models()[body.size() % 2];
  if (body.find("\"tokens\"") == std::string_view::npos) {
    openai::read_tokenize(body, model);
  } else {
    ensure(is_valid_utf8(openai::read_detokenize(body, model)), "decoded text is not UTF-8");
  }
}

void read_schema(std::string_view text) {
  SchemaBudget budget;
  ensure(is_valid_json(prepare_schema(text, budget)), "a prepared schema is not JSON");
}

void encode_text(std::string_view text) {
  for (const ServedModel& model : models()) {
    const Tokenizer& tokenizer = *model.text.tokenizer;
    const std::vector<TokenId> ids = tokenizer.encode(text);
    ensure(std::ranges::none_of(ids, [&](TokenId id) { return tokenizer.is_control(id); }),
           "text became a control token");
    ensure(tokenizer.decode(ids) == to_valid_utf8(text), "text changes when it is encoded");
    ensure(tokenizer.decode(tokenizer.encode_with_controls(text)) == to_valid_utf8(text), "a raw prompt changes");
  }
}

// Control tokens where they are spelled, and each other byte as it is, since a model may write any.
std::vector<TokenId> tokens_of(std::string_view text, const Tokenizer& tokenizer) {
  std::vector<TokenId> ids;
  while (!text.empty()) {
    const std::optional<TokenId> control = tokenizer.find_control(text.substr(0, text.find('>') + 1));
    ids.push_back(control.value_or(static_cast<uint8_t>(text[0])));
    text.remove_prefix(tokenizer.bytes_of(ids.back()).size());
  }
  return ids;
}

void check_events(const std::vector<ReplyEvent>& events) {
  using enum ReplyEvent::Kind;
  std::optional<std::string> arguments;  // of the open call
  for (const ReplyEvent& event : events) {
    ensure(is_valid_utf8(event.text), "an event is not UTF-8");
    if (event.kind == kCallStart) arguments.emplace();
    if (event.kind != kCallArguments && event.kind != kCallEnd) continue;
    if (!arguments) throw InternalError("a part of a call has no start");
    *arguments += event.text;
    if (event.kind == kCallEnd) arguments.reset();
  }
}

void parse_reply(std::string_view text) {
  const Conversation chat{.messages = {{.content = {"?"}}},
                          .thinking = text.size() % 3 == 0 ? ThinkingEffort::kOff : ThinkingEffort::kMax,
                          .tools_json = R"([{"function":{"name":"f"},"type":"function"}])"};
  for (const ServedModel& model : models()) {
    const std::unique_ptr<ReplyParser> parser = model.text.chat_format->make_parser(chat);
    std::vector<ReplyEvent> events;
    try {
      for (const TokenId id : tokens_of(text, *model.text.tokenizer)) parser->push(id, events);
      parser->finish(events);
    } catch (const InputError& error) {
      throw InternalError("a reply was refused: {}", error.what());
    }
    check_events(events);
  }
}

}  // namespace

std::span<const Target> text_targets() {
  static constexpr auto kTargets = std::to_array<Target>({{"chat_request", read_request<openai::read_chat>},
                                                          {"completion_request", read_request<openai::read_completion>},
                                                          {"messages_request", read_request<anthropic::read_message>},
                                                          {"responses_request", read_request<responses::read_request>},
                                                          {"token_request", read_token_request},
                                                          {"schema", read_schema},
                                                          {"text", encode_text},
                                                          {"reply", parse_reply}});
  return kTargets;
}

}  // namespace moat::fuzz
