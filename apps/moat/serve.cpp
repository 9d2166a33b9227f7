#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/process.h"
#include "cluster/launcher.h"
#include "commands.h"
#include "load.h"
#include "server/server.h"
#include "stop_signals.h"

namespace moat {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50};

// For work that cannot be interrupted. Prefixes that have not reached the disk yet are lost.
[[noreturn]] void exit_now(MpiCluster* cluster) {
  if (cluster != nullptr) cluster->quit();
  std::_Exit(0);
}

ServedModel load_unless_stopped(const CommandLine& line, MpiCluster* cluster, StopSignals& signals) {
  std::future<ServedModel> loading = std::async(std::launch::async, load_model, std::cref(line), cluster);
  while (loading.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    if (signals.count() == 0) continue;
    if (cluster != nullptr && signals.is_from_launcher()) cluster->fail("the launcher ended the job while it loaded");
    log::info("Stopped while loading");
    exit_now(cluster);
  }
  return loading.get();
}

// Ranks cannot go on without each other, so a failure of any ends them all. Until then, clients are told of it.
void end_on_failure(MpiCluster* cluster, const Generator& generator, Server& server) {
  if (cluster == nullptr) return;
  const std::string failure = cluster->failure().value_or(generator.stats().failure);
  if (failure.empty()) return;
  server.fail(failure);
  cluster->fail(failure);
}

}  // namespace

int serve(const CommandLine& line, MpiCluster* cluster) {
  StopSignals signals;
  cluster::greet_parent();
  std::signal(SIGPIPE, SIG_IGN);  // a closed log must not stop the server
  raise_file_limit();
  const auto trace = start_trace(line);

  const std::string& host = line.serve.listen.host;
  ServiceOptions options = line.serve.service;
  read_keys(line.serve.keys, options.access);
  Server server(line.serve.listen, options);
  ServedModel model = load_unless_stopped(line, cluster, signals);
  if (!model.text.tokenizer) log::warning("{}", model.text.why_no_tokenizer);
  if (model.text.tokenizer && !model.text.chat_format) log::warning("{}", model.text.why_no_chat_format);
  const std::string announcement = fmt::format(
      "Serving {}{} on {} at http://{}:{}", model.info().is_rehearsal ? "a rehearsal of " : "", model.names.front(),
      model.info().device_name, host.find(':') == std::string::npos ? host : "[" + host + "]", server.port());
  model.settings = line.settings;
  // The ranks of other hosts are out of reach, and a part of the GPUs would pass for the whole.
  if (cluster == nullptr || cluster->local_shard().count == line.engine.tp_size * line.engine.pp_size) {
    model.gpu_meter = open_gpu_meter(model.info().device_name, cluster == nullptr ? 1 : cluster->local_shard().count);
  }
  const Generator& generator = *model.generator;
  server.attach(std::move(model));
  log::info("{}", announcement);

  while (signals.count(kPollPeriod) == 0) end_on_failure(cluster, generator, server);
  double seconds = line.serve.shutdown_seconds;
  if (cluster != nullptr && signals.is_from_launcher()) {
    seconds = std::min(seconds, cluster::launchers_grace_seconds());
    cluster->expect_death();
  }
  log::info("Stopping: running requests have {} s to finish; a second signal ends them now", seconds);
  server.drain(std::chrono::duration<double>(seconds), [&] {
    end_on_failure(cluster, generator, server);
    return signals.count() > 1;
  });
  end_on_failure(cluster, generator, server);
  if (server.is_reading_a_body()) exit_now(cluster);
  // Stopping waits for the steps in flight, which a hung device never ends. A cluster's watchdog sees to its own.
  if (cluster == nullptr) alarm(static_cast<unsigned>(std::ceil(line.engine.stall_seconds)));
  return 0;
}

}  // namespace moat
