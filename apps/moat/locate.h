#pragma once

#include "cluster/mpi_cluster.h"
#include "flags/command_line.h"

// A model or a draft is given as a folder, as the name of one that comes with moat, or as a name on the Hugging Face
// hub, and is looked for in that order. Both functions return the engine's options with folders in place of names.
namespace moat {

// Fetches no weights.
EngineOptions locate_configs(const CommandLine& line);

// Every rank of a cluster calls it at the same point, and all get the commits that rank 0 chose.
EngineOptions locate_models(const CommandLine& line, MpiCluster* cluster);

}  // namespace moat
