#pragma once

#include <span>

#include "store/expert_job.h"
#include "store/expert_set.h"

namespace moat {

// The seconds that one expert takes.
struct ExpertCosts {
  double copy = 0;     // to the GPU; infinite if there is none
  double cpu = 0;      // for one row, on one NUMA node
  double cpu_row = 0;  // for each further row
  double disk = 0;
  int32_t nodes = 1;

  double on_cpu(double rows) const { return cpu + (rows - 1) * cpu_row; }
};

// Shares out experts that the GPU lacks so that the link and each node's CPU end together. Those to copy come first,
// and their number is returned. The others follow in the order of their nodes.
int32_t split_jobs(std::span<ExpertJob> jobs, const ExpertCosts& costs);

// What experts outside the GPU add to a step of so many rows, if routing is even.
double cold_seconds(const ExpertSet& set, ExpertSlots slots, const ExpertCosts& costs, double rows);

}  // namespace moat
