#include <algorithm>
#include <cctype>

#include "flags/flag.h"

namespace moat {
namespace {

// As a browser writes it in the Origin header.
std::string read_origin(const FlagValue& value) {
  std::string origin = value.text();
  // vLLM takes a JSON list.
  const auto is_wrapping = [](char letter) { return std::string_view("[] \"").find(letter) != std::string_view::npos; };
  while (!origin.empty() && is_wrapping(origin.front())) origin.erase(0, 1);
  origin.resize(std::min(origin.find('"'), origin.size()));
  if (origin.ends_with('/')) origin.pop_back();
  for (char& letter : origin) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const size_t scheme_end = origin.find("://");
  if (origin != "*" &&
      (scheme_end == std::string::npos || origin.find_first_of("/* ", scheme_end + 3) != std::string::npos)) {
    value.expect("* or an origin with no path, as in http://localhost:3000");
  }
  return origin;
}

}  // namespace

std::vector<Flag> guard_flags(CommandLine& line) {
  ServeOptions& serve = line.serve;
  constexpr bool kRepeats = true;
  return {
      {"--api-key", "KEY", "Clients must send this key; may be repeated. Or set MOAT_API_KEY",
       [&](const FlagValue& value) { serve.keys.keys.push_back(value.text()); }, kRepeats},
      {"--api-key-file", "FILE", "The same, with a key on each line",
       [&](const FlagValue& value) { serve.keys.file = value.text(); }},
      {"--admin-api-key", "KEY", "Needed to list, abort and flush. Or set MOAT_ADMIN_API_KEY",
       [&](const FlagValue& value) { serve.keys.operator_key = value.text(); }},
      {"--allowed-origins", "LIST", "Other origins whose pages may use the server, or *; none by default",
       [&](const FlagValue& value) {
         for (const FlagValue& one : value.split_at_commas()) {
           serve.service.access.allowed_origins.push_back(read_origin(one));
         }
       },
       kRepeats},
      {"--max-connections", "N", "8192 by default; past it, requests get a 429",
       [&](const FlagValue& value) { serve.listen.max_connections = value.count(); }},
      {"--max-queued-requests", "N", "4096 by default; past it, requests get a 429",
       [&](const FlagValue& value) { serve.service.limits.max_waiting_sequences = value.count(); }},
      {"--max-body-bytes", "N", "32M by default; past it, requests get a 413",
       [&](const FlagValue& value) { serve.listen.max_body_bytes = value.count(kGiB); }},
      {"--log-format", "FORMAT", "text (the default) or json",
       [&](const FlagValue& value) {
         serve.log_format = value.one_of<log::Format>({{"text", log::Format::kText}, {"json", log::Format::kJson}});
       }},
  };
}

}  // namespace moat
