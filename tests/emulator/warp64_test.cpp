#include "backend/gpu/portable/portable_ops.h"
#include "emulator/machine/backend.h"
#include "ops/suite.h"

namespace moat::test {
namespace {

const bool kPortable = register_op_suite({"portable", Scale::kTiny, emulator::make_backend<gpu::PortableOps>});

}  // namespace
}  // namespace moat::test
