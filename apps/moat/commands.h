#pragma once

#include "cluster/mpi_cluster.h"
#include "flags/command_line.h"

// Each returns the exit status. With a single rank there is no cluster; with more, only doctor runs beyond rank 0.
namespace moat {

int serve(const CommandLine& line, MpiCluster* cluster);
int run(const CommandLine& line, MpiCluster* cluster);
int doctor(const CommandLine& line, MpiCluster* cluster);

// Runs alone, at the shapes of one rank.
int tune(const CommandLine& line);

}  // namespace moat
