#include <gtest/gtest.h>

#include "backend/gpu/backend.h"
#include "ops/candidates.h"
#include "ops/suite.h"

namespace moat::test {
namespace {

bool register_kernels(const std::string& name, GpuKernels kernels, Scale largest) {
  return register_op_suite(
      {name, largest, [kernels] { return make_gpu_backend(kernels); }, [] { return why_no_gpu(); }});
}

const bool kBest = register_kernels("best", GpuKernels::kBest, Scale::kFull);
const bool kMma = kGpuBackend == "cuda" && register_kernels("mma", GpuKernels::kMma, Scale::kFull);
const bool kPortable = register_kernels("portable", GpuKernels::kPortable, Scale::kMedium);

TEST(Candidates, AllForExpertsAreRight) {
  if (const auto reason = why_no_gpu()) GTEST_SKIP() << *reason;
  for (const Scale scale : {Scale::kTiny, Scale::kMedium}) {
    expect_every_candidate_right(experts_cases(scale),
                                 [](auto table) { return make_gpu_backend(GpuKernels::kBest, 0, std::move(table)); });
  }
}

}  // namespace
}  // namespace moat::test
