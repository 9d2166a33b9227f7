#pragma once

#include "cluster/mpi_cluster.h"
#include "flags/command_line.h"

namespace moat {

using CommandBody = int (*)(const CommandLine& line, MpiCluster* cluster);

// Runs a command on as many ranks as the flags ask for: in this process alone, as one of the ranks that a launcher
// started, or as the parent of ranks of its own. Returns the exit status.
int run_on_ranks(const CommandLine& line, CommandBody command);

}  // namespace moat
