#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "server/gate.h"
#include "server/http/listener.h"
#include "server/work_queue.h"

namespace moat {

// Gives each request an id, takes it past the gate, and runs its route. Bodies are handled on worker threads, so that
// none holds up the network.
class Router final : public http::Handler {
 public:
  // `service` must outlive it.
  Router(Service& service, Gate gate);

  std::unique_ptr<http::Visit> begin(http::Head head) override;

  bool is_reading_a_body() const { return bodies_being_read_ > 0; }

 private:
  class Visit;

  WorkQueue& workers_for(const Route& route, std::string_view body);

  Service& service_;
  const Gate gate_;
  const std::vector<Route> routes_;
  std::atomic<int32_t> bodies_being_read_ = 0;
  WorkQueue operators_bodies_{1};
  // Apart, so that a request never waits for a much longer prompt to be tokenised.
  WorkQueue short_bodies_{2};
  WorkQueue long_bodies_{2};
  WorkQueue huge_bodies_{2};
  // Nor a plain one for a schema to be compiled.
  WorkQueue bodies_with_schemas_{4};
};

}  // namespace moat
