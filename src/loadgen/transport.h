#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "loadgen/options.h"

namespace moat::loadgen {

struct HttpRequest {
  std::string url;
  std::string body;  // JSON to post; empty for a GET
  double timeout_seconds = 0;
};

// Why a request failed. It is empty for one that did not.
struct Failure {
  std::string kind;  // as in "connect", "timeout" or "http_429"
  std::string detail;

  explicit operator bool() const { return !kind.empty(); }
};

struct HttpHandlers {
  std::function<void(std::string_view)> on_data;  // only of a reply with status 200
  std::function<void(const Failure&)> on_end;     // may start other requests
};

class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

// Many requests at once on one thread, and the clock that times them.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual double now_seconds() const = 0;
  // How long this thread has been working, as against waiting.
  virtual double busy_seconds() const = 0;

  virtual void start(HttpRequest request, HttpHandlers handlers) = 0;
  // Calls handlers, and returns once something has happened or at `until_seconds`. Throws Interrupted on Ctrl-C.
  virtual void poll(double until_seconds) = 0;
  // Closes every request, without calling its handlers.
  virtual void abandon_all() = 0;
};

// HTTP and HTTPS, through libcurl. It takes over SIGINT and SIGTERM, and raises the limit on open files.
std::unique_ptr<Transport> make_http_transport(const ServerOptions& options);

}  // namespace moat::loadgen
