#pragma once

#include "model/capacity.h"
#include "model/placement.h"
#include "ops/cluster.h"
#include "sched/step_plan.h"

// Rank 0 sends each plan to all the others, and gets its result from the first rank of the last stage. `local` runs a
// rank's own part, and takes `most_in_flight` plans.
namespace moat {

// Every rank gives what it has room for, and gets the least of each size.
Capacity agree_on_capacity(Cluster& cluster, const Capacity& own);
void wait_for_all_ranks(Cluster& cluster);

// For rank 0. Destroying the result stops the other ranks.
std::unique_ptr<Executor> lead_cluster(Cluster& cluster, const Placement& placement, std::unique_ptr<Executor> local,
                                       int32_t most_in_flight);

// For the other ranks. It returns when rank 0 stops them.
void follow_cluster(Cluster& cluster, const Placement& placement, Executor& local, int32_t most_in_flight);

}  // namespace moat
