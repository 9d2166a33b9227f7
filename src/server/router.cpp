#include "server/router.h"

#include <algorithm>
#include <cctype>

#include "server/anthropic/routes.h"
#include "server/control_routes.h"
#include "server/openai/routes.h"
#include "server/page/routes.h"
#include "server/request_record.h"
#include "server/responses/routes.h"
#include "server/service.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr size_t kMaxShortBodyBytes = 64 * kKiB;
constexpr size_t kMaxLongBodyBytes = kMiB;
constexpr size_t kMaxClientIdBytes = 128;
// Stands in for a path that is not in the table, so that only those with a key learn which are.
constexpr Route kNoRoute{};

std::vector<Route> all_routes() {
  std::vector<Route> routes;
  for (const std::span<const Route> group :
       {openai::routes(), responses::routes(), anthropic::routes(), control_routes(), page::routes()}) {
    routes.insert(routes.end(), group.begin(), group.end());
  }
  return routes;
}

// The one for this method, or else any with this path.
const Route& find_route(std::span<const Route> routes, const http::Head& head) {
  const Route* found = &kNoRoute;
  for (const Route& route : routes) {
    if (route.path != head.path) continue;
    if (route.method == head.method) return route;
    found = &route;
  }
  return *found;
}

ApiError no_such_route(std::span<const Route> routes, std::string_view path) {
  std::string known;
  std::string_view last;
  for (const Route& route : routes) {
    if (std::exchange(last, route.path) != route.path) known.append(known.empty() ? "" : ", ").append(route.path);
  }
  return {404, fmt::format("There is no route {}; the routes are {}", quoted_excerpt(path), known)};
}

// It goes into logs and headers as it is.
bool is_fit_id(std::string_view id) {
  return id.size() <= kMaxClientIdBytes && std::ranges::all_of(id, [](unsigned char letter) {
           return std::isalnum(letter) != 0 || std::string_view("-_.:/+=@").find(letter) != std::string_view::npos;
         });
}

http::Response report(const ApiError& error, const Route& route, RequestRecord& record) {
  record.set_error(error);
  http::Response response = route.error_response(error);
  if (error.status() == 401) response.fields += "WWW-Authenticate: Bearer\r\n";
  if (error.status() == 405) response.fields += fmt::format("Allow: {}\r\n", route.method);
  if (error.status() == 429) response.fields += "Retry-After: 1\r\n";
  return response;
}

// Only a guess, since the body is not parsed yet. A wrong one costs nothing but a wait.
bool seems_constrained(std::string_view body) {
  constexpr size_t kToolChoiceBytes = 40;
  const auto holds = [](std::string_view text, std::string_view word) { return text.find(word) != text.npos; };
  if (holds(body, R"("json_schema")") || holds(body, R"("json_object")")) return true;
  const std::string_view choice = body.substr(std::min(body.find(R"("tool_choice")"), body.size()), kToolChoiceBytes);
  return !choice.empty() && !holds(choice, R"("auto")") && !holds(choice, R"("none")");
}

}  // namespace

class Router::Visit final : public http::Visit {
 public:
  Visit(Router& router, http::Head head)
      : router_(router), head_(std::move(head)), route_(find_route(router.routes_, head_)) {
    const std::string_view client_id = head_.field("x-request-id");
    record_->label = {.id = fmt::format("{}{:016x}{:016x}", route_.id_prefix, fresh_random_bits(), fresh_random_bits()),
                      .client_id = std::string(is_fit_id(client_id) ? client_id : ""),
                      .route = route_.path};
    record_->is_poll = head_.method != "POST" && route_.audience != Audience::kOperators;
    if (router.service_.is_loaded()) record_->metrics = router.service_.loaded().metrics;
  }

  std::string reply_fields() const override {
    const RequestLabel& label = record_->label;
    // OpenAI's clients read the first, and Anthropic's the second.
    return fmt::format("X-Request-Id: {0}\r\nRequest-Id: {0}\r\nX-Content-Type-Options: nosniff\r\n{1}",
                       label.client_id.empty() ? label.id : label.client_id, router_.gate_.reply_fields(head_));
  }

  std::optional<http::Response> screen(bool is_past_connection_limit) override {
    if (auto preflight = router_.gate_.answer_preflight(head_)) {
      record_->status = preflight->status;
      return preflight;
    }
    try {
      router_.gate_.check(head_, route_.audience);
      if (&route_ == &kNoRoute) throw no_such_route(router_.routes_, head_.path);
      if (route_.method != head_.method) throw ApiError(405, fmt::format("{} takes {}", route_.path, route_.method));
      // Probes, scrapers and operators are needed most when the server is full.
      if (is_past_connection_limit && route_.method == "POST" && route_.audience == Audience::kClients) {
        throw ApiError(429, "The server has too many connections; try again soon", "", "too_many_connections");
      }
    } catch (const ApiError& error) {
      return report(error, route_, *record_);
    }
    return std::nullopt;
  }

  http::Response refuse(int status, std::string_view reason) override {
    return report({status, std::string(reason)}, route_, *record_);
  }

  void answer(http::Body body, std::shared_ptr<http::Responder> responder) override {
    record_->arrival = RequestRecord::Clock::now();
    WorkQueue& workers = router_.workers_for(route_, body.bytes);
    auto exchange = std::make_shared<Exchange>(router_.service_, record_, std::move(body), std::move(responder));
    auto run = [&route = route_, record = std::move(record_), exchange = std::move(exchange)] {
      if (!exchange->responder()->is_open()) return;
      try {
        route.answer(*exchange);
      } catch (const std::exception& error) {
        exchange->respond(report(to_api_error(error), route, *record));
      }
    };
    if (route_.method == "GET") {
      run();
    } else {
      workers.post([&count = router_.bodies_being_read_, run = std::move(run)] {
        ++count;
        run();
        --count;
      });
    }
  }

 private:
  Router& router_;
  const http::Head head_;
  const Route& route_;
  std::shared_ptr<RequestRecord> record_ = std::make_shared<RequestRecord>();
};

Router::Router(Service& service, Gate gate) : service_(service), gate_(std::move(gate)), routes_(all_routes()) {}

std::unique_ptr<http::Visit> Router::begin(http::Head head) { return std::make_unique<Visit>(*this, std::move(head)); }

WorkQueue& Router::workers_for(const Route& route, std::string_view body) {
  if (route.audience == Audience::kOperators) return operators_bodies_;
  if (body.size() > kMaxLongBodyBytes) return huge_bodies_;
  if (seems_constrained(body)) return bodies_with_schemas_;
  return body.size() <= kMaxShortBodyBytes ? short_bodies_ : long_bodies_;
}

}  // namespace moat
