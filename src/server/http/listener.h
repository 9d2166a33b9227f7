#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "base/types.h"
#include "server/http/message.h"

namespace moat::http {

struct ListenOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8119;  // 0 takes any free one
  size_t max_body_bytes = 32 * kMiB;
  int64_t max_total_body_bytes = kGiB;   // being read or parsed; short bodies pass regardless
  size_t max_backlog_bytes = 16 * kMiB;  // of a stream that its client is slow to read
  // For a request's head to arrive, and for any progress in reading a body or writing a response.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(75);
  std::chrono::milliseconds heartbeat_interval = std::chrono::seconds(15);
  int64_t max_connections = 8192;  // lowered to fit the limit on open files
  // For a request's head to arrive, while the server is at that limit.
  std::chrono::milliseconds crowded_timeout = std::chrono::seconds(5);
};

// One request, from the arrival of its head. It is called on the network thread, so nothing may block. At most one of
// its three ways of responding is taken.
class Visit {
 public:
  virtual ~Visit() = default;

  // For the head of any response.
  virtual std::string reply_fields() const = 0;
  // The response, if there is no need to read the body.
  virtual std::optional<Response> screen(bool is_past_connection_limit) = 0;
  // The response to bytes that are not an acceptable request.
  virtual Response refuse(int status, std::string_view reason) = 0;
  // The last call.
  virtual void answer(Body body, std::shared_ptr<Responder> responder) = 0;
};

class Handler {
 public:
  virtual ~Handler() = default;
  // `head` is incomplete if the request is about to be refused.
  virtual std::unique_ptr<Visit> begin(Head head) = 0;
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
