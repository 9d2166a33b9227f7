#include "backend/gpu/cuda/blas.h"

namespace moat::gpu {

// The emulator has no cuBLASLt, so it tests what runs when that is missing.
std::unique_ptr<Blas> open_blas(const Gpu& /*gpu*/) { return nullptr; }

}  // namespace moat::gpu
