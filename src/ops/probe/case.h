#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ops/ops.h"
#include "ops/scratch.h"

// A case sets up the same seeded inputs on any back end and runs an op, or a short chain of them, so that back ends can
// be compared and timed. The other headers in this folder make cases of a given shape.
namespace moat::probe {

class Fixture;

// Issues ops and nothing else, so it can be captured in a graph. It can be repeated, though an op that works in place
// then gives other values.
using Run = std::function<void(Ops& ops)>;

// What is wrong, if anything.
using Fault = std::optional<std::string>;

struct Case {
  std::string name;  // the op, a slash and the shape
  double bytes = 0;  // the least that one run reads and writes
  double flops = 0;
  int64_t scratch_bytes = kBaseScratchBytes;
  std::function<Run(Fixture& fixture)> set_up;
};

}  // namespace moat::probe
