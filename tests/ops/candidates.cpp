#include "ops/candidates.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ops/probe/candidates.h"
#include "ops/reference/backend.h"

namespace moat::test {

void expect_every_candidate_right(const std::vector<probe::Case>& cases,
                                  const std::function<Backend(std::shared_ptr<const KernelTable>)>& make_backend) {
  const auto table = std::make_shared<KernelTable>();
  Backend tested = make_backend(table);
  Backend reference = make_reference_backend();
  size_t most_candidates = 0;
  for (const probe::Case& subject : cases) {
    const auto contest = probe::try_candidates(subject, *table, tested, reference);
    if (!contest) continue;
    most_candidates = std::max(most_candidates, contest->attempts.size());
    const std::vector<KernelUse> uses = tested.ops->take_kernel_uses();
    for (const probe::Attempt& attempt : contest->attempts) {
      EXPECT_EQ(attempt.fault, std::nullopt) << subject.name << " on " << attempt.kernel;
      EXPECT_NE(std::ranges::find(uses, attempt.kernel, &KernelUse::kernel), uses.end()) << attempt.kernel;
    }
  }
  EXPECT_GT(most_candidates, 1U);
}

}  // namespace moat::test
