#pragma once

#include "backend/gpu/portable/portable_ops.h"
#include "ops/kernel_table.h"

namespace moat::gpu {

// Matrix-core kernels for the MI350X and MI355X. Each member is defined beside its kernels.
class Gfx950Ops final : public PortableOps {
 public:
  explicit Gfx950Ops(const Gpu& gpu, std::shared_ptr<const KernelTable> table = std::make_shared<KernelTable>())
      : PortableOps(gpu), table_(std::move(table)) {}

  void linear(const LinearArgs& args) override;
  void linears(std::span<const LinearArgs> products) override;

  void pack_experts(const PackExpertsArgs& args) override;
  void experts(const ExpertsArgs& args) override;

  void kda_prefill(const KdaArgs& args) override;

  void mla_absorb(const MlaAbsorbArgs& args) override;
  void mla_attend(const MlaAttendArgs& args) override;
  void mla_output(const MlaOutputArgs& args) override;
  void mla_attend_slice(const MlaAttendSliceArgs& args) override;

  void gqa_attend(const GqaAttendArgs& args) override;

 private:
  std::shared_ptr<const KernelTable> table_;
};

}  // namespace moat::gpu
