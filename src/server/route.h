#pragma once

#include <string_view>

#include "server/exchange.h"
#include "server/openai/reply.h"

namespace moat {

// Who may use a route, on a server that has keys.
enum class Audience { kAnyone, kClients, kOperators };

struct Route {
  std::string_view method;
  std::string_view path;
  // What it throws becomes the reply. For a GET it runs on the network thread, so it must not block.
  void (*answer)(const Exchange&);
  Audience audience = Audience::kClients;
  http::Response (*error_response)(const ApiError&) = openai::error_response;
  std::string_view id_prefix = "req-";
};

}  // namespace moat
