#include "kernels/blas_peer.h"

#include "backend/gpu/backend.h"
#include "backend/gpu/cuda/blas.h"
#include "backend/gpu/portable/portable_ops.h"
#include "backend/gpu/runtime/gpu_device.h"
#include "base/error.h"

namespace moat::bench {
namespace {

class BlasOps final : public gpu::PortableOps {
 public:
  using PortableOps::PortableOps;

  void linear(const LinearArgs& args) override {
    require(blas_ && blas_->try_linear(args), "The benchmark compares products with cuBLASLt: install it");
  }

 private:
  std::unique_ptr<gpu::Blas> blas_ = gpu::open_blas(gpu());
};

}  // namespace

Backend make_blas_peer() {
  Backend backend = make_gpu_backend(GpuKernels::kPortable);
  backend.ops = std::make_unique<BlasOps>(dynamic_cast<gpu::GpuDevice&>(*backend.device).gpu());
  return backend;
}

}  // namespace moat::bench
