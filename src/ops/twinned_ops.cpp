#include "ops/twinned_ops.h"

namespace moat {

std::string_view TwinnedOps::family(std::string_view op) {
  if (op == "linears") return "linear";
  if (op == "pack_experts") return "experts";
  return op;
}

}  // namespace moat
