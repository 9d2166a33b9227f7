#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/communicator.h"

// How ranks come to exist: by the user's mpirun or srun, or by a parent process of moat's own that runs mpirun.
namespace moat::cluster {

// This process's place among those that a launcher started, read from the environment without starting MPI.
std::optional<Shard> launched_place();

// For how long a rank can count on running once its launcher has sent it SIGTERM.
double launchers_grace_seconds();

// The parent's side. Runs this program again as `ranks` ranks on this host, and returns their exit status once all are
// gone. They do not outlive this process. If `drains`, SIGINT and SIGTERM are passed to rank 0 as relay_signal();
// otherwise they end the ranks at once.
int run_local_ranks(int32_t ranks, bool drains);

int relay_signal();

// A rank's side, first thing in the process. If run_local_ranks started it, ties it to the parent's life and terminal,
// and returns the parent's arguments.
std::optional<std::vector<std::string>> adopt_parent();

// Rank 0 calls this once it can take relay_signal(). It does nothing without a parent.
void greet_parent();

// Whether a person types the input, which reaches a rank through a pipe.
bool is_input_typed();

}  // namespace moat::cluster
