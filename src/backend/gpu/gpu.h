#pragma once

#include "base/types.h"

namespace moat::gpu {

// Where kernels run, and what their launches are sized by.
struct Gpu {
  int32_t index = 0;
  void* stream = nullptr;  // the vendor's handle
  int32_t sm_count = 0;
  int32_t compute_capability = 0;  // as in 90
  int32_t max_shared_bytes = 0;    // of a block: 99 KiB on the smallest GPU, 227 KiB on Hopper
};

struct Extent {
  int32_t x = 1;
  int32_t y = 1;
  int32_t z = 1;
};

// As in {.grid = {rows, heads}, .block = {256}}. An empty grid launches nothing.
struct LaunchShape {
  Extent grid;
  Extent block;
  int32_t shared_bytes = 0;  // behind dynamic_shared()
  Extent cluster;            // for sm90/ only
  // Gives up sharing an SM with its neighbours in the stream for a larger L1 cache, which also allows more loads in
  // flight. Grids of many waves get that anyway.
  bool wants_l1_cache = false;
};

}  // namespace moat::gpu
