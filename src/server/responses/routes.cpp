#include "server/responses/routes.h"

#include "server/responses/reply.h"

namespace moat::responses {
namespace {

void create(const Exchange& exchange) {
  const auto call = std::make_shared<const Call>(read_request(exchange.body(), exchange.model()));
  exchange.generate({call, &call->job}, [&] {
    return make_block_sink(make_writer(call->reply, exchange.id()), call->reply.streams, exchange.responder());
  });
}

void count(const Exchange& exchange) {
  exchange.respond({.body = fmt::format(R"({{"object":"response.input_tokens","input_tokens":{}}})",
                                        count_tokens(exchange.body(), exchange.model()))});
}

constexpr Route kRoutes[] = {
    {.method = "POST", .path = "/v1/responses", .answer = create, .id_prefix = "resp_"},
    {.method = "POST", .path = "/v1/responses/input_tokens", .answer = count},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace moat::responses
