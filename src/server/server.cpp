#include "server/server.h"

#include <thread>

#include "base/log.h"
#include "server/http/address.h"

namespace moat {
namespace {

constexpr auto kPollPeriod = std::chrono::milliseconds(10);
constexpr auto kFarewellTime = std::chrono::seconds(1);  // for errors to reach clients

}  // namespace

Server::Server(const http::ListenOptions& listen, const ServiceOptions& options)
    : service_(options.limits),
      router_(service_, Gate(options.access, http::is_loopback(listen.host))),
      listener_(listen, router_) {
  if (options.access.client_keys.empty() && !http::is_loopback(listen.host)) {
    log::warning("Anyone who can reach {} can use this server, since it has no API key; see --api-key", listen.host);
  }
}

void Server::drain(std::chrono::duration<double> timeout, const std::function<bool()>& is_urgent) {
  const auto wait_for_idle = [this](std::chrono::duration<double> limit, const std::function<bool()>& gives_up) {
    const auto start = std::chrono::steady_clock::now();
    while (listener_.open_exchanges() > 0) {
      if (std::chrono::steady_clock::now() - start >= limit || gives_up()) return false;
      std::this_thread::sleep_for(kPollPeriod);
    }
    return true;
  };

  service_.refuse_new_requests();
  if (wait_for_idle(timeout, is_urgent)) return;
  log::warning("Ending {} unfinished requests", listener_.open_exchanges());
  service_.fail_running_requests();
  wait_for_idle(kFarewellTime, [] { return false; });
}

}  // namespace moat
