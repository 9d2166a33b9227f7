#pragma once

#include <string>
#include <string_view>

#include "server/route.h"
#include "server/service_options.h"

namespace moat {

// Decides from its head alone whether a request may come in: by the page that sent it, and by its key.
class Gate {
 public:
  Gate(AccessOptions options, bool listens_on_loopback);

  // Throws an ApiError unless the request may use a route for `audience`.
  void check(const http::Head& head, Audience audience) const;

  // What lets a page of an allowed origin read the reply.
  std::string reply_fields(const http::Head& head) const;
  // The answer to a browser that asks ahead, with no key, for a page of an allowed origin.
  std::optional<http::Response> answer_preflight(const http::Head& head) const;

 private:
  bool allows(std::string_view origin) const;
  bool is_from_foreign_page(const http::Head& head) const;
  void check_key(const http::Head& head, Audience audience) const;

  AccessOptions options_;
  bool trusts_only_this_machine_;
};

}  // namespace moat
