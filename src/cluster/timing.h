#pragma once

#include <iosfwd>

#include "cluster/mpi_cluster.h"

namespace moat::cluster {

// Every rank calls it. Checks and times the collectives within each host and, if there are several, across them all.
// Rank 0 writes the figures. True if every result was right on this rank.
bool time_collectives(MpiCluster& cluster, Backend& backend, std::ostream& out);

}  // namespace moat::cluster
