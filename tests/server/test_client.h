#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "scripted_generator.h"
#include "server/server.h"

namespace moat::test {

struct Received {
  int status = 0;
  std::string head;
  std::string body;

  // The data of each server-sent event.
  std::vector<std::string> events() const;
  // The value of a header, or nothing.
  std::string field(std::string_view name) const;
};

// A blocking client on loopback that shares no code with the server. A read that outlasts kPatience throws.
class Connection {
 public:
  explicit Connection(uint16_t port);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { close(); }

  void send(std::string_view bytes) const;
  void post(std::string_view path, std::string_view body) const;
  Received receive();
  // Consumes and returns the input up to the end of `marker`.
  std::string read_through(std::string_view marker);
  // Until the server closes the connection.
  std::string read_to_end();
  void close();

 private:
  bool read_more();
  std::string read_exactly(size_t count);

  int socket_;
  std::string input_;
};

std::string post_bytes(std::string_view path, std::string_view body);

// A real server in front of a scripted engine.
struct TestServer {
  explicit TestServer(http::ListenOptions options = {}, bool is_loaded = true, const TextModel& text = nano_text(),
                      const ServiceOptions& more = {});

  // `request` is a method and a path. Each of `fields` ends with CRLF.
  Received ask(std::string_view request, std::string_view fields, std::string_view body = "") const;
  Received get(std::string_view path) const;
  Received post(std::string_view path, std::string_view body) const;

  std::shared_ptr<ScriptedGenerator> engine = std::make_shared<ScriptedGenerator>();
  std::unique_ptr<Server> server;
  uint16_t port = 0;
};

inline bool has(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

inline TestServer server_with(const ServiceOptions& options) { return TestServer({}, true, nano_text(), options); }

}  // namespace moat::test
