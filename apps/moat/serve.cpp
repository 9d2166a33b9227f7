#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "commands.h"
#include "load.h"
#include "server/server.h"

namespace moat {
namespace {

// Holds back SIGINT and SIGTERM until they are asked for. Threads inherit that, so it must precede them all.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  bool take_pending() const {
    const timespec no_wait{};
    return sigtimedwait(&signals_, nullptr, &no_wait) > 0;
  }

  void wait() const {
    int taken = 0;
    sigwait(&signals_, &taken);
  }

 private:
  sigset_t signals_{};
};

// The usual soft limit of 1,024 files is less than a busy server's connections.
void raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

ServedModel load_unless_stopped(const CommandLine& line, const StopSignals& signals) {
  std::future<ServedModel> loading = std::async(std::launch::async, load_model, std::cref(line));
  while (loading.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (!signals.take_pending()) continue;
    log::info("Stopped while loading");
    std::_Exit(0);  // loading cannot be interrupted, and nothing needs saving
  }
  return loading.get();
}

}  // namespace

int serve(const CommandLine& line) {
  const StopSignals signals;
  std::signal(SIGPIPE, SIG_IGN);  // a closed log must not stop the server
  raise_file_limit();
  const auto trace = start_trace(line);

  const std::string& host = line.serve.listen.host;
  Server server(line.serve.listen);
  ServedModel model = load_unless_stopped(line, signals);
  if (!model.text.tokenizer) log::warning("{}", model.text.why_no_tokenizer);
  if (!host.starts_with("127.") && host != "::1" && host != "localhost") {
    log::warning("Anyone who can reach {} can use this server: it checks no key", host);
  }
  const std::string announcement = fmt::format(
      "Serving {}{} on {} at http://{}:{}", model.info().is_rehearsal ? "a rehearsal of " : "", model.names.front(),
      model.info().device_name, host.find(':') == std::string::npos ? host : "[" + host + "]", server.port());
  server.attach(std::move(model));
  log::info("{}", announcement);

  signals.wait();
  log::info("Stopping: running requests have {} s to finish; a second signal ends them now",
            line.serve.shutdown_seconds);
  server.drain(std::chrono::duration<double>(line.serve.shutdown_seconds), [&] { return signals.take_pending(); });
  return 0;
}

}  // namespace moat
