#include "server/gate.h"

#include <algorithm>
#include <cctype>

#include "server/http/address.h"

namespace moat {
namespace {

// Its time depends on the length of `given` alone. `key` is not empty.
bool equals_in_constant_time(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<uint8_t>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  if (!std::ranges::equal(authorization.substr(0, kScheme.size()), kScheme, {}, lower)) return {};
  return authorization.substr(std::min(authorization.find_first_not_of(' ', kScheme.size()), authorization.size()));
}

// Anthropic's clients may send both fields, with a key in only one.
bool carries(const http::Head& head, std::string_view key) {
  const bool as_bearer = equals_in_constant_time(bearer_token(head.field("authorization")), key);
  const bool as_api_key = equals_in_constant_time(head.field("x-api-key"), key);
  return as_bearer || as_api_key;
}

}  // namespace

Gate::Gate(AccessOptions options, bool listens_on_loopback)
    : options_(std::move(options)), trusts_only_this_machine_(listens_on_loopback && options_.client_keys.empty()) {
  ensure(std::ranges::none_of(options_.client_keys, &std::string::empty), "an API key is empty");
}

void Gate::check(const http::Head& head, Audience audience) const {
  if (audience == Audience::kAnyone) return;
  if (!allows(head.field("origin")) && is_from_foreign_page(head)) {
    throw ApiError(403, "Pages of other origins cannot use this server, unless --allowed-origins names them", "",
                   "origin_not_allowed");
  }
  check_key(head, audience);
}

std::string Gate::reply_fields(const http::Head& head) const {
  if (options_.allowed_origins.empty()) return {};
  const std::string_view origin = head.field("origin");
  if (!allows(origin)) return "Vary: Origin\r\n";
  return fmt::format(
      "Vary: Origin\r\nAccess-Control-Allow-Origin: {}\r\n"
      "Access-Control-Expose-Headers: X-Request-Id, Request-Id, Retry-After\r\n",
      origin);
}

std::optional<http::Response> Gate::answer_preflight(const http::Head& head) const {
  if (head.method != "OPTIONS" || !allows(head.field("origin"))) return std::nullopt;
  // The wildcard does not cover Authorization.
  return http::Response{.content_type = "text/plain",
                        .fields =
                            "Access-Control-Allow-Methods: GET, POST\r\n"
                            "Access-Control-Allow-Headers: Authorization, *\r\n"
                            "Access-Control-Max-Age: 600\r\n"};
}

bool Gate::allows(std::string_view origin) const {
  return !origin.empty() && std::ranges::any_of(options_.allowed_origins, [&](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  });
}

// Withholding CORS fields is not enough: a browser sends a form's POST or an image's GET without asking first.
bool Gate::is_from_foreign_page(const http::Head& head) const {
  // Browsers send this to loopback and over TLS. It holds behind a proxy that rewrites Host.
  if (const std::string_view site = head.field("sec-fetch-site"); !site.empty()) {
    return site != "same-origin" && site != "none";
  }
  const std::string_view origin = head.field("origin");
  if (origin.empty()) return false;
  const size_t scheme_end = origin.find("://");
  if (scheme_end == std::string_view::npos || origin.substr(scheme_end + 3) != head.field("host")) return true;
  // Whoever owns a domain can point it at 127.0.0.1, and so make their page look like this server's own.
  return trusts_only_this_machine_ && !http::is_loopback(http::host_of(head.field("host")));
}

void Gate::check_key(const http::Head& head, Audience audience) const {
  const bool has_operator_key = !options_.operator_key.empty();
  if (has_operator_key && carries(head, options_.operator_key)) return;
  size_t matches = 0;
  for (const std::string& key : options_.client_keys) matches += carries(head, key) ? 1 : 0;
  const bool needs_operator = has_operator_key && audience == Audience::kOperators;
  if (needs_operator && matches > 0) throw ApiError(403, "This route needs the admin key", "", "admin_key_required");
  if (matches == 0 && (needs_operator || !options_.client_keys.empty())) {
    throw ApiError(401, "The API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
                   "", "invalid_api_key");
  }
}

}  // namespace moat
