#pragma once

#include <vector>

#include "ops/probe/case.h"

namespace moat::probe {

struct Verdict {
  std::vector<KernelUse> kernels;
  Fault fault;
  std::optional<double> worst_error;  // as a share of the case's bound; absent if nothing was compared
};

std::string_view op_of(const Case& subject);

Verdict judge(const Case& subject, Backend& tested, Backend& trusted);

// Compares a fast kernel with its portable twin, where `backend` has a TwinnedOps. Nothing is compared if the case runs
// on portable kernels anyway. A kernel that cannot be launched is a fault too.
Verdict judge_against_twin(const Case& subject, Backend& backend);

}  // namespace moat::probe
