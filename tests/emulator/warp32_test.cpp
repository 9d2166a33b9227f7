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
  expect_every_candidate_right(experts_cases(Scale::kTiny),
                               [](auto table) { return emulator::make_backend<gpu::CudaOps>(false, table); });
}

}  // namespace
}  // namespace moat::test
