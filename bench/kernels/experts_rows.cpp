#include "kernels/rows.h"
#include "ops/probe/experts.h"

namespace moat::bench {

std::vector<BenchRow> experts_rows() {
  const auto routed = [](int32_t rows) {
    return probe::experts_case({.rows = rows, .experts = 896, .chosen = 16, .expert = {.width = 3584, .inner = 384}});
  };
  return {{routed(1), 22}, {routed(8), 85}, {routed(32)},   {routed(64), 370},           {routed(128)},
          {routed(192)},   {routed(1024)},  {routed(2048)}, {routed(kPrefillRows), 2600}};
}

}  // namespace moat::bench
