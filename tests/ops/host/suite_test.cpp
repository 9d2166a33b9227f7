#include "ops/suite.h"

#include "ops/reference/backend.h"

namespace moat::test {
namespace {

// Against itself, this tests only the conditions that cases state.
const bool kRegistered = register_op_suite({.name = "reference", .make_backend = make_reference_backend});

}  // namespace
}  // namespace moat::test
