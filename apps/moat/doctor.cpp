#include "engine/doctor.h"

#include <iostream>

#include "base/error.h"
#include "cluster/timing.h"
#include "commands.h"
#include "load.h"
#include "locate.h"

namespace moat {

int doctor(const CommandLine& line, MpiCluster* cluster) {
  Backend backend = make_backend(line, cluster);
  if (cluster != nullptr) {
    ensure(cluster::time_collectives(*cluster, backend, std::cout),
           "a collective gave wrong values; do not serve with it. On GPUs, try --disable-custom-all-reduce");
    if (cluster->rank() != 0) return 0;
  }
  return run_doctor(locate_configs(line), std::move(backend), std::cout) ? 0 : 1;
}

}  // namespace moat
