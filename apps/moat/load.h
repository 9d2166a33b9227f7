#pragma once

#include "backend/gpu/step_trace.h"
#include "cluster/mpi_cluster.h"
#include "flags/command_line.h"
#include "ops/kernel_table.h"
#include "ops/ops.h"
#include "server/served_model.h"

namespace moat {

// The only place that names a back end. Every rank of a cluster calls it at the same point. A GPU consults
// `table`, which is filled from the tuning file.
Backend make_backend(const CommandLine& line, MpiCluster* cluster,
                     const std::shared_ptr<KernelTable>& table = std::make_shared<KernelTable>());

// Sets the environment for a rank's back end, so it must precede all threads.
void prepare_backend(const CommandLine& line, int32_t rank);

// Records until the result is destroyed, if the command line asks for it. It must precede the back end.
std::shared_ptr<StepTrace> start_trace(const CommandLine& line);

ServedModel load_model(const CommandLine& line, MpiCluster* cluster);

}  // namespace moat
