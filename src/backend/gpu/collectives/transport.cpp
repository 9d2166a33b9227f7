#include "backend/gpu/collectives/transport.h"

#include <cstdlib>
#include <list>
#include <mutex>

#include "backend/gpu/collectives/nccl_ranks.h"
#include "backend/gpu/collectives/peer_ranks.h"
#include "backend/gpu/cuda/check.h"
#include "backend/gpu/cuda/cuda_device.h"

namespace moat {
namespace {

using namespace gpu;

// The peer kernels rely on how NVIDIA's caches treat a peer's writes.
#ifdef MOAT_HAS_CUDA
constexpr bool kHasPeerKernels = true;
#else
constexpr bool kHasPeerKernels = false;
#endif

class GpuTransport final : public Transport {
 public:
  explicit GpuTransport(bool uses_peer_memory) : uses_peer_memory_(uses_peer_memory) {}

  Collectives make_collectives(const RankGroup& group, int64_t max_bytes, Device& device) override {
    NcclGroup& joined = join(group, device);
    Collectives plain{make_nccl_communicator(joined, max_bytes, device), library_.name()};
    if constexpr (kHasPeerKernels) {
      if (uses_peer_memory_) return add_peer_kernels(std::move(plain), group, max_bytes, joined.gpu(), device);
    }
    return plain;
  }

  std::unique_ptr<StageLink> make_stage_link(const RankGroup& twins, Device& device) override {
    return make_nccl_stage_link(join(twins, device), device);
  }

  void abort() override {
    const std::lock_guard lock(mutex_);
    for (NcclGroup& group : groups_) group.abort();
  }

 private:
  NcclGroup& join(const RankGroup& group, Device& device) {
    std::list<NcclGroup> joined;  // outside the lock, since joining waits for other ranks
    joined.emplace_back(library_, group, dynamic_cast<CudaDevice&>(device).gpu());
    const std::lock_guard lock(mutex_);
    groups_.splice(groups_.end(), joined);
    return groups_.back();
  }

  bool uses_peer_memory_;
  NcclLibrary library_;
  std::mutex mutex_;
  std::list<NcclGroup> groups_;
};

}  // namespace

int32_t count_gpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::string unique_gpu_id(int32_t gpu_index) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, gpu_index), "describe the GPU");
  return {std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes)};
}

std::unique_ptr<Transport> make_gpu_transport(bool uses_peer_memory) {
  return std::make_unique<GpuTransport>(uses_peer_memory);
}

void allow_shared_gpus(int32_t rank) {
  setenv("NCCL_HOSTID", fmt::format("moat-rank-{}", rank).c_str(), /*replace=*/1);
  setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/1);
  setenv("NCCL_IB_DISABLE", "1", /*replace=*/1);
}

}  // namespace moat
