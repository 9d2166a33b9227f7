#include "server/anthropic/routes.h"

#include "server/anthropic/reply.h"

namespace moat::anthropic {
namespace {

void create(const Exchange& exchange) {
  const auto call = std::make_shared<const Call>(read_message(exchange.body(), exchange.model()));
  exchange.generate({call, &call->job}, [&] {
    return make_block_sink(make_writer(call->reply, exchange.id()), call->reply.streams, exchange.responder());
  });
}

void count(const Exchange& exchange) {
  exchange.respond({.body = fmt::format(R"({{"input_tokens":{}}})", count_tokens(exchange.body(), exchange.model()))});
}

constexpr Route kRoutes[] = {
    {.method = "POST", .path = "/v1/messages", .answer = create, .error_response = error_response, .id_prefix = "msg_"},
    {.method = "POST", .path = "/v1/messages/count_tokens", .answer = count, .error_response = error_response},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace moat::anthropic
