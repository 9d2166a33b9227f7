#pragma once

#include <cstdint>
#include <vector>

namespace moat {

class JsonFields;

struct RopeConfig {
  std::vector<double> frequencies;  // radians a token, for each pair
  float magnitude = 1;
};

// From `rope_parameters`, or from the older `rope_theta` and `rope_scaling`.
RopeConfig read_rope(const JsonFields& root, int32_t head_dim);

}  // namespace moat
