#pragma once

#include "cluster/mpi_cluster.h"
#include "flags/command_line.h"
#include "ops/kernel_table.h"

namespace moat {

// What the tuning file holds, if there is one. Every rank of a cluster calls it at the same point, and all get rank
// 0's, since ranks repeat some work and must round it alike.
KernelTable load_tuning(const CommandLine& line, const Device& device, MpiCluster* cluster);

}  // namespace moat
