#include "backend/gpu/sm90/residual.h"

#include "backend/gpu/cuda/cuda_ops.h"

namespace moat::gpu {

void CudaOps::residual(const ResidualArgs& args) {
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_ && sm90::cluster_residual_suits(gpu(), args)) {
      note_kernel("residual", "sm90 cluster");
      return sm90::cluster_residual(gpu(), args);
    }
  }
  PortableOps::residual(args);
}

}  // namespace moat::gpu
