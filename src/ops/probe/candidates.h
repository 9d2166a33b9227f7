#pragma once

#include "ops/kernel_table.h"
#include "ops/probe/case.h"

namespace moat::probe {

struct Attempt {
  std::string_view kernel;
  Fault fault;
  double seconds = 0;  // not timed if it has a fault
};

struct Contest {
  KernelQuestion question;
  std::vector<Attempt> attempts;  // one for each candidate
};

// How to time a case that is set up: `run` takes the copy of the inputs, as in seconds_per_call.
using Timer = std::function<double(Device& device, int copies, const std::function<void(int copy)>& run)>;

// Checks each candidate of the first question that the case puts to `table`, which is `tested`'s, and times those that
// are right if there is a `timer`. `slack` multiplies the case's bounds. The table ends as it began. Nothing is
// returned if the case asks no question.
std::optional<Contest> try_candidates(const Case& subject, KernelTable& table, Backend& tested, Backend& trusted,
                                      float slack = 1, const Timer& timer = nullptr);

}  // namespace moat::probe
