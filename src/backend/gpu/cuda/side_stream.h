#pragma once

#include <memory>

#include "backend/gpu/gpu.h"

namespace moat::gpu {

// For kernels that run beside those of a GPU's own stream. While a graph is being recorded, they become a branch of it.
class SideStream {
 public:
  virtual ~SideStream() = default;

  virtual void* handle() const = 0;
  // What is queued here from now on follows what is already on the GPU's own stream.
  virtual void fork() = 0;
  // The other way round.
  virtual void join() = 0;
};

std::unique_ptr<SideStream> open_side_stream(const Gpu& gpu);

}  // namespace moat::gpu
