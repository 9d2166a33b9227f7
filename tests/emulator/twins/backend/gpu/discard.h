#pragma once

#include <cstring>

#include "backend/gpu/target.h"

// The twin of src/backend/gpu/discard.h. What is discarded becomes NaN.
namespace moat::gpu {

inline constexpr int kCacheLineBytes = 128;

inline void discard_line(void* line) {
  if (reinterpret_cast<uintptr_t>(line) % kCacheLineBytes != 0) emulator::fail("A discarded line is not aligned");
  std::memset(line, 0xff, kCacheLineBytes);
}

}  // namespace moat::gpu
