#include "ranks.h"

#include <iostream>

#include "base/error.h"
#include "cluster/launcher.h"
#include "engine/deployment.h"
#include "engine/start.h"
#include "load.h"
#include "locate.h"
#include "server/server.h"
#include "stop_signals.h"

namespace moat {
namespace {

int run_as_parent(const CommandLine& line, int32_t ranks) {
  const bool serves = line.command == Command::kServe;
  // The commonest mistakes are refused before any rank starts.
  if (serves) const Server port_check(line.serve.listen);
  if (!line.engine.model_path.empty()) read_deployment(locate_configs(line));
  return cluster::run_local_ranks(ranks, /*drains=*/serves);
}

int run_as_rank(const CommandLine& line, CommandBody command, Shard place) {
  if (place.rank != 0 && line.log_level == log::Level::kInfo) log::set_level(log::Level::kWarning);
  // Before MPI starts its threads. Only rank 0 ever takes these signals: it stops the others once it has drained.
  if (line.command == Command::kServe) const StopSignals held_back;
  std::signal(SIGPIPE, SIG_IGN);  // MPI may write to the socket of a rank that has died
  prepare_backend(line, place.rank);

  MpiCluster cluster(line.engine.stall_seconds);
  require(cluster.size() == place.count,
          "the launcher started {} ranks, but MPI joined {}; use the mpirun that came with the library, or srun "
          "--mpi=pmix",
          place.count, cluster.size());
  try {
    for (const int32_t rank : cluster.roster().all()) {
      if (place.rank == 0) log::info("Started {}", cluster.roster().describe(rank));
    }
    int status = 0;
    if (cluster.rank() == 0 || line.command == Command::kDoctor) {
      status = command(line, &cluster);
    } else {
      Backend backend = make_backend(line, &cluster);
      follow_engine(locate_models(line, &cluster), std::move(backend), cluster);
    }
    std::cout.flush();
    cluster.finish();
    return status;
  } catch (const std::exception& error) {
    cluster.fail(error.what());
  }
}

}  // namespace

int run_on_ranks(const CommandLine& line, CommandBody command) {
  const int32_t ranks = line.engine.rehearse ? 1 : line.engine.tp_size * line.engine.pp_size;
  const std::optional<Shard> place = cluster::launched_place();
  if (!place && ranks > 1) return run_as_parent(line, ranks);

  const Shard own = place.value_or(Shard{});
  require(own.count == ranks, "the launcher started {} ranks, but the flags ask for {} ({}); make them agree",
          own.count, ranks, line.engine.rehearse ? "a rehearsal runs alone" : "--tp-size times --pp-size");
  for (const std::string& warning : line.warnings) {
    if (own.rank == 0) log::warning("{}", warning);
  }
  return ranks == 1 ? command(line, nullptr) : run_as_rank(line, command, own);
}

}  // namespace moat
