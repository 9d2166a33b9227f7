#include "server/control_routes.h"

#include <unordered_map>

#include "server/fields.h"
#include "server/json_writing.h"
#include "server/service.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr const char* kHealthy = R"({"status":"ok"})";

// A stall may pass, so requests are still taken; but a load balancer should send none.
const ServedModel& healthy_model(const Exchange& exchange) {
  const ServedModel& model = exchange.model();
  if (const std::string stall = model.generator->stats().stall; !stall.empty()) {
    throw ApiError(503, "The engine has stalled: " + stall, "", "engine_stalled");
  }
  return model;
}

void health(const Exchange& exchange) {
  healthy_model(exchange);
  exchange.respond({.body = kHealthy});
}

class HealthReply final : public ReplySink {
 public:
  explicit HealthReply(std::shared_ptr<http::Responder> responder) : responder_(std::move(responder)) {}

  void add(int32_t /*choice*/, const ChoiceDelta& /*delta*/, const Usage& /*so_far*/) override {}
  void finish(const Usage& /*usage*/) override { responder_->respond({.body = kHealthy}); }
  void fail(const ApiError& error) override { responder_->respond(openai::error_response(error)); }

 private:
  std::shared_ptr<http::Responder> responder_;
};

void health_generate(const Exchange& exchange) {
  Job job{.prompts = {{0}}, .max_tokens = 1};
  check_job(job, healthy_model(exchange), {.prompt = "the probe"});
  exchange.generate(std::make_shared<const Job>(std::move(job)),
                    [&] { return std::make_unique<HealthReply>(exchange.responder()); });
}

void metrics(const Exchange& exchange) {
  const Service::Loaded& loaded = exchange.service().loaded();
  const GpuReading gpus = loaded.model.gpu_meter ? loaded.model.gpu_meter() : GpuReading{};
  exchange.respond({.body = loaded.metrics->render(loaded.model.generator->stats(), loaded.model.info(), gpus),
                    .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

void version(const Exchange& exchange) { exchange.respond({.body = R"({"version":")" MOAT_VERSION "\"}"}); }

void server_info(const Exchange& exchange) {
  std::string members;
  for (const auto& [name, value] : exchange.service().loaded().model.settings) {
    append_item(members, json_string(name) + ":" + json_string(to_valid_utf8(value)));
  }
  exchange.respond({.body = "{" + members + "}"});
}

std::string describe(const JobStatus& job, const std::unordered_map<RequestId, RequestStatus>& in_engine) {
  std::string sequences;
  bool is_running = false;
  for (const RequestId id : job.sequences) {
    const auto found = in_engine.find(id);
    if (found == in_engine.end()) continue;
    const RequestStatus& status = found->second;
    is_running = is_running || status.is_running;
    append_item(
        sequences,
        fmt::format(R"({{"running":{},"computed_tokens":{},"output_tokens":{},"max_tokens":{},"pages":{}}})",
                    status.is_running, status.computed_tokens, status.output_tokens, status.max_tokens, status.pages));
  }
  const RequestLabel& label = job.label;
  return fmt::format(R"({{"id":"{}","client_id":{},"route":"{}","state":"{}","age_seconds":{:.3f},"prompt_tokens":{},)"
                     R"("cached_tokens":{},"completion_tokens":{},"sequences":[{}]}})",
                     label.id, label.client_id.empty() ? "null" : json_string(label.client_id), label.route,
                     is_running ? "running" : "waiting", job.age_seconds, job.usage.prompt_tokens,
                     job.usage.cached_tokens, job.usage.completion_tokens, sequences);
}

void requests(const Exchange& exchange) {
  Service::Loaded& loaded = exchange.service().loaded();
  loaded.runner.list([&loaded, respond = exchange.respond_later()](const std::vector<JobStatus>& jobs) {
    std::unordered_map<RequestId, RequestStatus> in_engine;
    for (const RequestStatus& status : loaded.model.generator->list_requests()) in_engine.emplace(status.id, status);
    std::string entries;
    for (const JobStatus& job : jobs) append_item(entries, describe(job, in_engine));
    respond({.body = fmt::format(R"({{"requests":[{}]}})", entries)});
  });
}

void abort_request(const Exchange& exchange) {
  JobRunner& runner = exchange.service().loaded().runner;
  Fields body = Fields::parse(exchange.body(), "body");
  const std::string id = body.take("rid").string_or_empty();
  const bool aborts_all = body.boolean("abort_all").value_or(false);
  body.refuse_rest();
  if (id.empty() != aborts_all) throw ApiError(400, "Give either rid, a request's id, or \"abort_all\": true", "rid");
  runner.abort([id](const RequestLabel& label) { return id.empty() || label.id == id || label.client_id == id; },
               [respond = exchange.respond_later()](int64_t count) {
                 respond({.body = fmt::format(R"({{"aborted":{}}})", count)});
               });
}

void flush_cache(const Exchange& exchange) {
  if (!exchange.body().empty()) Fields::parse(exchange.body(), "body").refuse_rest();
  exchange.model().generator->flush_cache([respond = exchange.respond_later()](int64_t pages) {
    respond({.body = fmt::format(R"({{"freed_pages":{}}})", pages)});
  });
}

constexpr Route kRoutes[] = {
    {"GET", "/health", health, Audience::kAnyone},
    {"GET", "/health_generate", health_generate},
    {"GET", "/metrics", metrics},
    {"GET", "/version", version},
    {"GET", "/server_info", server_info},
    {"GET", "/requests", requests, Audience::kOperators},
    {"POST", "/abort_request", abort_request, Audience::kOperators},
    {"GET", "/flush_cache", flush_cache, Audience::kOperators},
    {"POST", "/flush_cache", flush_cache, Audience::kOperators},
    {"POST", "/reset_prefix_cache", flush_cache, Audience::kOperators},
};

}  // namespace

std::span<const Route> control_routes() { return kRoutes; }

}  // namespace moat
