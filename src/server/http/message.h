#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/tally.h"

// All that the API knows of HTTP.
namespace moat::http {

struct Head {
  std::string method;                                       // HEAD arrives as GET
  std::string path;                                         // without the query
  std::vector<std::pair<std::string, std::string>> fields;  // with names in lower case

  // The first of that name, or nothing.
  std::string_view field(std::string_view name) const {
    for (const auto& [given, value] : fields) {
      if (given == name) return value;
    }
    return {};
  }
};

struct Body {
  std::string bytes;
  Tally::Share share;  // of the memory that all bodies may hold
};

struct Response {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  std::string fields;  // more lines of the head, each ended by CRLF
};

// The way back to one client: a whole response, or a stream of server-sent events. Any thread may call it, and no call
// waits for the client. Calls after the end, or after the client has gone, do nothing.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void respond(const Response& response) = 0;

  virtual void begin_events() = 0;
  virtual void send_events(std::string_view events) = 0;
  virtual void end_events(std::string_view last_events) = 0;

  // `callback` runs once, on any thread, if the client goes or has gone before the end. It must not block.
  virtual void on_disconnect(std::function<void()> callback) = 0;
  virtual bool is_open() const = 0;
  virtual bool is_stream() const = 0;
};

}  // namespace moat::http
