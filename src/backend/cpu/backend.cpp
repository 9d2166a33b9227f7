#include "backend/cpu/backend.h"

#include "ops/reference/backend.h"

namespace moat {

Backend make_cpu_backend(int /*threads*/) { return make_reference_backend(); }

}  // namespace moat
