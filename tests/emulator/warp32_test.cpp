#include <gtest/gtest.h>

#include "backend/gpu/cuda/cuda_ops.h"
#include "emulator/machine/backend.h"
#include "ops/candidates.h"
#include "ops/suite.h"

namespace moat::test {
namespace {

const bool kPortable = register_op_suite({"portable", Scale::kTiny, emulator::make_backend<gpu::PortableOps>});
const bool kMma = register_op_suite({"mma", Scale::kTiny, [] { return emulator::make_backend<gpu::CudaOps>(false); }});

TEST(Candidates, AllForExpertsAreRight) {
  // A Blackwell, which has all the kernels outside sm90/.
  constexpr gpu::Gpu kGpu{.sm_count = 2, .compute_capability = 100, .max_shared_bytes = 227 * kKiB};
  expect_every_candidate_right(experts_cases(Scale::kTiny), [&](const auto& table) {
    return Backend{emulator::make_device(), std::make_unique<gpu::CudaOps>(kGpu, false, table)};
  });
}

}  // namespace
}  // namespace moat::test
