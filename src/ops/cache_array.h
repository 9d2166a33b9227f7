#pragma once

#include "base/types.h"

namespace moat {

// One layer's pages or recurrent states on a device, one after another.
struct CacheArray {
  std::byte* data = nullptr;
  int32_t item_bytes = 0;
  bool is_striped = false;  // it holds only this rank's pages; see stripes.h
};

}  // namespace moat
