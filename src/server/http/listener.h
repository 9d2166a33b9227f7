#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/types.h"
#include "server/http/message.h"

namespace moat::http {

struct ListenOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8119;  // 0 takes any free one
  size_t max_body_bytes = 32 * kMiB;
  size_t max_backlog_bytes = 16 * kMiB;  // of a stream that its client is slow to read
  // For a request's head to arrive, and for any progress in reading a body or writing a response.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(75);
  std::chrono::milliseconds heartbeat_interval = std::chrono::seconds(15);
};

// Both are called on the network thread, so neither may block.
class Handler {
 public:
  virtual ~Handler() = default;
  virtual void handle(Request request, std::shared_ptr<Responder> responder) = 0;
  // The response to bytes that are not an acceptable HTTP request.
  virtual Response refusal(int status, std::string_view reason) const = 0;
};

// Serves HTTP/1.1 on one thread of its own. Destroying it closes every connection.
class Listener {
 public:
  // Throws an InputError if it cannot bind.
  Listener(const ListenOptions& options, Handler& handler);
  ~Listener();

  uint16_t port() const;
  // Requests that have been read, and whose responses have not been written in full.
  int open_exchanges() const;

 private:
  class Network;
  std::unique_ptr<Network> network_;
};

}  // namespace moat::http
