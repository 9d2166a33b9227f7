#pragma once

#include "ops/kernel_table.h"
#include "ops/probe/case.h"

namespace moat::test {

// The suite sees only the kernel that a back end chooses for a case. This checks all that a tuned table could choose.
void expect_every_candidate_right(const std::vector<probe::Case>& cases,
                                  const std::function<Backend(std::shared_ptr<const KernelTable>)>& make_backend);

}  // namespace moat::test
