#pragma once

#include <cstdint>

namespace moat {

struct ExpertTierStats {
  int64_t hits = 0;  // experts that a step needed and first found here
  int64_t hit_bytes = 0;
  int64_t held_bytes = 0;
};

// Of one rank. All are zero while its device holds every expert.
struct ExpertStats {
  ExpertTierStats gpu;
  ExpertTierStats ram;
  ExpertTierStats disk;
  int64_t copied_bytes = 0;  // to the GPU. The CPU computed the other hits in RAM and on disk
};

}  // namespace moat
