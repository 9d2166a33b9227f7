#pragma once

#include <map>

#include "loadgen/dialogue.h"

namespace moat::loadgen {

// What a server says of itself. Most of it is optional, and empty if the server does not say.
struct ServerInfo {
  std::string url;
  std::string model;
  std::string engine;
  std::string version;
  std::string device;
  bool is_rehearsal = false;
  std::optional<int32_t> max_context;
  std::optional<int32_t> vocabulary;
  std::map<std::string, std::string> settings;  // none of them secret
};

// Prometheus series by name, without the engine's prefix, and summed over their labels.
using ServerMetrics = std::map<std::string, double, std::less<>>;
ServerMetrics parse_metrics(std::string_view page);

// One OpenAI-compatible server. Calls that return a reply wait for it.
class Endpoint {
 public:
  // Asks the server what it is. Throws an InputError if it cannot be reached or refuses the key.
  Endpoint(Transport& transport, ServerOptions options);

  Transport& transport() const { return transport_; }
  const ServerInfo& info() const { return info_; }

  // `path` follows /v1.
  HttpRequest request(std::string_view path, std::string body) const;
  // Throws an InputError if it fails.
  std::string post(std::string_view path, std::string body) const;
  ReplyStream stream(std::string_view path, std::string body) const;
  // Empty if the server has none.
  ServerMetrics metrics() const;

  // Sends two or three requests, to learn what the server takes and how it counts tokens. They are kept short for a
  // run of short prompts, since the server may be slow.
  Dialect find_dialect(int32_t longest_prompt_tokens) const;

  // For a message: one line, without the key, which servers may echo.
  std::string describe(const Failure& failure) const;
  std::string without_key(std::string text) const;

 private:
  Failure exchange(HttpRequest request, std::function<void(std::string_view)> on_data) const;
  Failure get(const std::string& url, std::string& body) const;
  void read_models();
  void read_settings();

  Transport& transport_;
  ServerOptions options_;
  std::string api_url_;
  std::string root_url_;
  ServerInfo info_;
};

// Different at every call.
uint64_t fresh_salt();

}  // namespace moat::loadgen
