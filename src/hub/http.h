#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace moat::hub {

struct HttpGet {
  std::string route;  // after the endpoint
  int64_t offset = 0;
  int timeout_seconds = 0;
  // Takes a good reply's body from `offset` on, whether or not the server honours ranges. It may throw.
  std::function<void(std::string_view)> on_data;
  std::stop_token stop;
};

struct HttpReply {
  long status = 0;
  std::string failure;     // empty if the whole body has come
  std::string error_code;  // the hub's own
  std::string link;
  int64_t retry_after_seconds = 0;
};

// Follows redirects, but sends the token only to the endpoint's own scheme, host and port.
HttpReply http_get(const Settings& settings, const HttpGet& request);

std::string url_escaped(std::string_view text);

}  // namespace moat::hub
