#include "backend/gpu/portable/kernel.h"
#include "kernels/ceilings.h"

namespace moat::bench {
namespace {

constexpr int kThreads = 256;
constexpr int kLoads = 8;

__global__ void read_kernel(uint4* data) {
  gpu::begin_kernel();
  uint4* own = data + int64_t{blockIdx.x} * kThreads * kLoads + threadIdx.x;
  uint4 bits[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) bits[i] = gpu::load_streaming(own + i * kThreads);
  uint32_t sum = 0;
#pragma unroll
  for (const uint4& part : bits) sum += part.x + part.y + part.z + part.w;
  // Almost never true, but the loads must be made to tell.
  if (sum == 1) *own = {};
}

}  // namespace

void read_memory(const gpu::Gpu& gpu, std::byte* data, int64_t bytes) {
  const auto blocks = static_cast<int32_t>(bytes / (kThreads * kLoads * sizeof(uint4)));
  gpu::launch(gpu, read_kernel, {.grid = {blocks}, .block = {kThreads}}, reinterpret_cast<uint4*>(data));
}

}  // namespace moat::bench
