#include "server/openai/routes.h"

#include "server/json_writing.h"
#include "server/openai/requests.h"
#include "server/service.h"

namespace moat::openai {
namespace {

template <Call (*read)(std::string_view, const ServedModel&)>
void generate(const Exchange& exchange) {
  const ServedModel& model = exchange.model();
  const auto call = std::make_shared<const Call>(read(exchange.body(), model));
  exchange.generate({call, &call->job},
                    [&] { return make_reply_sink(call, model.text, exchange.responder(), exchange.id()); });
}

void models(const Exchange& exchange) {
  const Service::Loaded& loaded = exchange.service().ready();
  const ModelInfo& info = loaded.model.info();
  std::string entries;
  for (const std::string& name : loaded.model.names) {
    append_item(entries, fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"moat","max_model_len":{},)"
                                     R"("vocab_size":{},"device":{},"rehearsal":{}}})",
                                     json_string(name), loaded.time, info.max_context, info.vocab_size,
                                     json_string(info.device_name), info.is_rehearsal));
  }
  exchange.respond({.body = fmt::format(R"({{"object":"list","data":[{}]}})", entries)});
}

void tokenize(const Exchange& exchange) {
  const ServedModel& model = exchange.model();
  const std::vector<TokenId> tokens = read_tokenize(exchange.body(), model);
  exchange.respond({.body = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":{}}})", tokens.size(),
                                        model.info().max_context, json_list(tokens))});
}

void detokenize(const Exchange& exchange) {
  exchange.respond({.body = "{\"prompt\":" + json_string(read_detokenize(exchange.body(), exchange.model())) + "}"});
}

// With this, lm-eval tokenises through the server and needs no copy of the tokenizer.
void tokenizer_info(const Exchange& exchange) {
  const ServedModel& model = exchange.model();
  const TextModel& text = model.text;
  if (!text.tokenizer) throw ApiError(404, "The model has no tokenizer: " + text.why_no_tokenizer);
  const auto spell_first = [&](std::span<const TokenId> tokens) {
    return tokens.empty() ? "null" : json_string(text.tokenizer->decode(tokens.first(1)));
  };
  exchange.respond(
      {.body = fmt::format(R"({{"bos_token":{},"eos_token":{}}})", spell_first(text.tokenizer->opening_tokens()),
                           spell_first(model.info().eos_tokens))});
}

constexpr Route kRoutes[] = {
    {.method = "POST", .path = "/v1/chat/completions", .answer = generate<read_chat>, .id_prefix = "chatcmpl-"},
    {.method = "POST", .path = "/v1/completions", .answer = generate<read_completion>, .id_prefix = "cmpl-"},
    {"GET", "/v1/models", models},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/tokenizer_info", tokenizer_info},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace moat::openai
