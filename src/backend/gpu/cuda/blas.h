#pragma once

#include <memory>

#include "backend/gpu/gpu.h"
#include "ops/dense.h"

namespace moat::gpu {

// The vendor's matrix products.
class Blas {
 public:
  virtual ~Blas() = default;

  // Returns false, having done nothing, if the library has no kernel for these arguments.
  virtual bool try_linear(const LinearArgs& args) = 0;
};

// Null, after a warning, if cuBLASLt is not installed. Each product goes to the stream that `gpu` has at the time.
std::unique_ptr<Blas> open_blas(const Gpu& gpu);

}  // namespace moat::gpu
