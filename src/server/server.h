#pragma once

#include <chrono>
#include <functional>

#include "server/router.h"
#include "server/service.h"

namespace moat {

// The HTTP server. It listens from the start, so a port in use fails before the model loads, and /health can say that
// it is loading.
class Server {
 public:
  // Throws an InputError if it cannot bind.
  explicit Server(const http::ListenOptions& listen, const ServiceOptions& options = {});

  uint16_t port() const { return listener_.port(); }
  void attach(ServedModel model) { service_.attach(std::move(model)); }
  void fail(std::string reason) { service_.fail(std::move(reason)); }

  // Refuses new requests, and waits for the others until `timeout` or until `is_urgent`. Those left get an error.
  void drain(std::chrono::duration<double> timeout, const std::function<bool()>& is_urgent);
  // If so, the destructor would wait for that, which with a slow schema can take a minute.
  bool is_reading_a_body() const { return router_.is_reading_a_body(); }

 private:
  Service service_;
  Router router_;
  http::Listener listener_;
};

}  // namespace moat
