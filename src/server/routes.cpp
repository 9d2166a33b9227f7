#include "server/routes.h"

#include <algorithm>
#include <ctime>

#include "base/log.h"
#include "server/json_writing.h"
#include "server/load_log.h"
#include "server/openai/reply.h"
#include "server/openai/requests.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr size_t kMaxShortBodyBytes = 64 * kKiB;
constexpr auto kLoadLogPeriod = std::chrono::seconds(10);

ApiError shutting_down() { return {503, "The server is shutting down; try another", "", "shutting_down"}; }

ApiError engine_failed_because(std::string_view reason) {
  return {503, fmt::format("The engine has failed, so restart the server: {}", reason), "", "engine_failed"};
}

}  // namespace

struct Routes::Loaded {
  explicit Loaded(ServedModel served) : model(std::move(served)) {}

  const ServedModel model;
  const std::time_t time = std::time(nullptr);
  Metrics metrics{model.names.at(0)};
  JobRunner runner{model, metrics};
  std::jthread load_log = start_load_log(*model.generator, kLoadLogPeriod);
};

Routes::Routes() = default;

Routes::~Routes() = default;

void Routes::attach(ServedModel model) {
  loaded_ = std::make_unique<Loaded>(std::move(model));
  is_loaded_ = true;
}

void Routes::fail_running_requests() {
  if (is_loaded_) loaded_->runner.fail_all(shutting_down);
}

void Routes::fail(std::string reason) {
  failure_ = std::move(reason);
  has_failed_ = true;
  if (is_loaded_) loaded_->runner.fail_all(engine_failed);
}

void Routes::handle(http::Request request, std::shared_ptr<http::Responder> responder) {
  Route route = nullptr;
  try {
    route = find_route(request);
  } catch (const ApiError& error) {
    responder->respond(openai::error_response(error));
    return;
  }
  Exchange exchange{std::move(request.body), std::move(responder), JobRunner::Clock::now()};
  if (request.method == "GET") {
    run(route, exchange);
    return;
  }
  WorkQueue& workers = exchange.body.size() <= kMaxShortBodyBytes ? short_bodies_ : long_bodies_;
  workers.post([this, route, exchange = std::move(exchange)] { run(route, exchange); });
}

http::Response Routes::refusal(int status, std::string_view reason) const {
  return openai::error_response({status, std::string(reason)});
}

Routes::Route Routes::find_route(const http::Request& request) {
  struct Entry {
    std::string_view method;
    std::string_view path;
    Route route;
  };
  static constexpr Entry kRoutes[] = {
      {"POST", "/v1/chat/completions", &Routes::chat}, {"POST", "/v1/completions", &Routes::complete},
      {"GET", "/v1/models", &Routes::models},          {"POST", "/tokenize", &Routes::tokenize},
      {"POST", "/detokenize", &Routes::detokenize},    {"GET", "/health", &Routes::health},
      {"GET", "/metrics", &Routes::metrics},           {"GET", "/server_info", &Routes::server_info},
  };
  const Entry* entry = std::ranges::find(kRoutes, request.path, &Entry::path);
  if (entry == std::end(kRoutes)) {
    std::string known;
    for (const Entry& other : kRoutes) known += fmt::format("{}{}", known.empty() ? "" : ", ", other.path);
    throw ApiError(404, fmt::format("There is no route {}; the routes are {}", quoted_excerpt(request.path), known));
  }
  if (entry->method != request.method) throw ApiError(405, fmt::format("{} takes {}", entry->path, entry->method));
  return entry->route;
}

void Routes::run(Route route, const Exchange& exchange) {
  if (!exchange.responder->is_open()) return;
  try {
    (this->*route)(exchange);
  } catch (const std::exception& error) {
    exchange.responder->respond(openai::error_response(to_api_error(error)));
  }
}

void Routes::health(const Exchange& exchange) {
  ready();
  exchange.responder->respond({.body = R"({"status":"ok"})"});
}

void Routes::metrics(const Exchange& exchange) {
  // A failed or draining server still has figures to give.
  const Loaded& loaded = is_loaded_ ? *loaded_ : ready();
  const GpuReading gpus = loaded.model.gpu_meter ? loaded.model.gpu_meter() : GpuReading{};
  exchange.responder->respond(
      {.body = loaded.metrics.render(loaded.model.generator->stats(), loaded.model.info(), gpus),
       .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void Routes::models(const Exchange& exchange) {
  const Loaded& loaded = ready();
  const ModelInfo& info = loaded.model.info();
  std::string entries;
  for (const std::string& name : loaded.model.names) {
    append_item(entries, fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"moat","max_model_len":{},)"
                                     R"("vocab_size":{},"device":{},"rehearsal":{}}})",
                                     json_string(name), loaded.time, info.max_context, info.vocab_size,
                                     json_string(info.device_name), info.is_rehearsal));
  }
  exchange.responder->respond({.body = fmt::format(R"({{"object":"list","data":[{}]}})", entries)});
}

void Routes::server_info(const Exchange& exchange) {
  std::string members;
  for (const auto& [name, value] : ready().model.settings) {
    append_item(members, json_string(name) + ":" + json_string(to_valid_utf8(value)));
  }
  exchange.responder->respond({.body = "{" + members + "}"});
}

void Routes::chat(const Exchange& exchange) { generate(exchange, openai::read_chat); }

void Routes::complete(const Exchange& exchange) { generate(exchange, openai::read_completion); }

void Routes::tokenize(const Exchange& exchange) {
  const ServedModel& model = ready().model;
  const std::vector<TokenId> tokens = openai::read_tokenize(exchange.body, model);
  exchange.responder->respond({.body = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":{}}})", tokens.size(),
                                                   model.info().max_context, json_list(tokens))});
}

void Routes::detokenize(const Exchange& exchange) {
  const ServedModel& model = ready().model;
  exchange.responder->respond(
      {.body = "{\"prompt\":" + json_string(openai::read_detokenize(exchange.body, model)) + "}"});
}

Routes::Loaded& Routes::ready() const {
  if (has_failed_) throw engine_failed_because(failure_);
  // A rank's death makes its launcher stop the rest, so a failure must outrank draining.
  if (const std::string failure = is_loaded_ ? loaded_->model.generator->stats().failure : ""; !failure.empty()) {
    throw engine_failed_because(failure);
  }
  if (is_draining_) throw shutting_down();
  if (!is_loaded_) throw ApiError(503, "The model is loading; try again soon", "", "loading");
  return *loaded_;
}

void Routes::generate(const Exchange& exchange, openai::Call (*read)(std::string_view, const ServedModel&)) {
  Loaded& loaded = ready();
  const auto call = std::make_shared<const openai::Call>(read(exchange.body, loaded.model));
  auto sink = openai::make_reply_sink(call, loaded.model.text, exchange.responder);
  const auto id = loaded.runner.start({call, &call->job}, std::move(sink), exchange.arrival);
  exchange.responder->on_disconnect([&runner = loaded.runner, id] { runner.cancel(id); });
}

}  // namespace moat
