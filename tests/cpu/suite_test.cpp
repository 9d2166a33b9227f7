#include "ops/suite.h"

#include <algorithm>

#include "backend/cpu/backend.h"

namespace moat::test {
namespace {

// Medium cases test how work is shared out, which instruction sets have in common, so only the best and AVX2 take them.
bool register_instruction_sets() {
  const std::vector<std::string_view> sets = cpu_instruction_sets();
  for (const std::string_view set : sets) {
    std::string name(set);
    std::ranges::replace(name, '-', '_');
    register_op_suite({.name = name,
                       .largest = set == sets.front() || set == "avx2" ? Scale::kMedium : Scale::kTiny,
                       .make_backend = [set] { return make_cpu_backend(3, set); }});
  }
  return true;
}

const bool kRegistered = register_instruction_sets();

}  // namespace
}  // namespace moat::test
