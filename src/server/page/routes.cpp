#include "server/page/routes.h"

#include <algorithm>
#include <array>

namespace moat::page {
namespace {

struct File {
  std::string_view path;
  std::string_view content_type;
  std::string_view bytes;
};

constexpr File kFiles[] = {
#include "page_files.inc"
};

// The page runs only its own scripts and talks only to this server. Trusted Types make the browser refuse to parse any
// string as markup, so no slip in a script can turn a model's text into HTML.
constexpr std::string_view kFields =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "Cache-Control: no-cache\r\n";

void send_file(const Exchange& exchange) {
  const File& file = *std::ranges::find(kFiles, exchange.path(), &File::path);
  exchange.respond(
      {.body = std::string(file.bytes), .content_type = file.content_type, .fields = std::string(kFields)});
}

constexpr auto kRoutes = [] {
  std::array<Route, std::size(kFiles)> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = {"GET", kFiles[i].path, send_file, Audience::kAnyone};
  return all;
}();

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace moat::page
