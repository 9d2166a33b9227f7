#pragma once

#include <chrono>
#include <functional>

#include "server/routes.h"

namespace moat {

// The HTTP server. It listens from the start, so a port in use fails before the model loads, and /health can say that
// it is loading.
class Server {
 public:
  // Throws an InputError if it cannot bind.
  explicit Server(const http::ListenOptions& options) : listener_(options, routes_) {}

  uint16_t port() const { return listener_.port(); }
  void attach(ServedModel model) { routes_.attach(std::move(model)); }
  void fail(std::string reason) { routes_.fail(std::move(reason)); }

  // Refuses new requests, and waits for the others until `timeout` or until `is_urgent`. Those left get an error.
  void drain(std::chrono::duration<double> timeout, const std::function<bool()>& is_urgent);

 private:
  Routes routes_;
  http::Listener listener_;
};

}  // namespace moat
