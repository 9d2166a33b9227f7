#include "stop_signals.h"

#include <unistd.h>

#include <algorithm>

#include "cluster/launcher.h"

namespace moat {

StopSignals::StopSignals() {
  sigemptyset(&signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, cluster::relay_signal()}) sigaddset(&signals_, signal);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

int StopSignals::count(std::chrono::milliseconds patience) {
  const timespec wait{.tv_sec = patience.count() / 1000, .tv_nsec = patience.count() % 1000 * 1'000'000};
  siginfo_t info{};
  if (const int signal = sigtimedwait(&signals_, &info, &wait); signal > 0) {
    ++(signal == cluster::relay_signal() ? relayed_ : direct_);
    if (signal == SIGTERM && info.si_pid == getppid()) is_from_launcher_ = true;
  }
  return std::max(direct_, relayed_);
}

}  // namespace moat
