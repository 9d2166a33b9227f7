#pragma once

#include "backend/gpu/gpu.h"

namespace moat::bench {

struct Ceilings {
  double bytes_per_second = 0;  // reading 1 GiB in one launch
  double flops_per_second = 0;  // of a large bf16 product
  double launch_seconds = 0;    // of a kernel that only waits for the one before
  double collective_overrun_seconds = 0;
  double upload_bytes_per_second = 0;  // from page-locked memory
};

Ceilings measure_ceilings();

// Reads every byte once.
void read_memory(const gpu::Gpu& gpu, std::byte* data, int64_t bytes);

}  // namespace moat::bench
