#pragma once

#include <string_view>
#include <vector>

#include "ops/ops.h"

namespace moat {

// With 0 threads, as many as the process may use. Kernels take the instruction
// set named here, or else the one in MOAT_CPU_INSTRUCTIONS, or else the
// processor's best.
Backend make_cpu_backend(int threads, std::string_view instruction_set = {});

// Those that this processor runs, best first.
std::vector<std::string_view> cpu_instruction_sets();

}  // namespace moat
