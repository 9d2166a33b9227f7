#pragma once

#include "backend/gpu/cuda/blas.h"
#include "backend/gpu/cuda/side_stream.h"
#include "backend/gpu/portable/portable_ops.h"
#include "ops/kernel_table.h"

namespace moat::gpu {

// Calls into sm90/ go inside `if constexpr (kBuiltWithSm90)`, since other builds lack those functions.
#ifdef MOAT_HAS_SM90
inline constexpr bool kBuiltWithSm90 = true;
#else
inline constexpr bool kBuiltWithSm90 = false;
#endif

// Tensor-core kernels, for sm_80 and later. Each member is defined beside its kernels.
class CudaOps final : public PortableOps {
 public:
  CudaOps(const Gpu& gpu, bool allow_sm90, std::shared_ptr<const KernelTable> table = std::make_shared<KernelTable>())
      : PortableOps(gpu),
        use_sm90_(kBuiltWithSm90 && allow_sm90 && gpu.compute_capability == 90),
        table_(std::move(table)) {}

  void linear(const LinearArgs& args) override;
  void linears(std::span<const LinearArgs> products) override;
  void overlap(const std::function<void()>& collective, const std::function<void()>& work) override;
  void residual(const ResidualArgs& args) override;

  void pack_experts(const PackExpertsArgs& args) override;
  void experts(const ExpertsArgs& args) override;

  void kda_step(const KdaArgs& args) override;
  void kda_prefill(const KdaArgs& args) override;

  void mla_absorb(const MlaAbsorbArgs& args) override;
  void mla_attend(const MlaAttendArgs& args) override;
  void mla_output(const MlaOutputArgs& args) override;
  void mla_attend_slice(const MlaAttendSliceArgs& args) override;

  void gqa_attend(const GqaAttendArgs& args) override;

 private:
  // For products whose weights lie back to back.
  void stacked_linears(std::string_view op, std::span<const LinearArgs> parts);

  bool use_sm90_;
  std::shared_ptr<const KernelTable> table_;
  std::unique_ptr<Blas> blas_ = open_blas(gpu());
  std::unique_ptr<SideStream> side_stream_ = open_side_stream(gpu());
};

}  // namespace moat::gpu
