#include <algorithm>

#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kVectorBytes = sizeof(uint4);

// The next kernel is not let in early: it may read weights before it waits, and these may be they.
__global__ void fill_random_kernel(FillRandomArgs args) {
  wait_for_previous_kernel();
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < args.count; i += step) {
    // Not fused, so that every device gets the same bits.
    const float value = __fadd_rn(args.low, __fmul_rn(args.high - args.low, random_uniform(args.seed, i)));
    if (args.type == FillType::kBf16) static_cast<Bf16*>(args.data)[i] = to_bf16(value);
    if (args.type == FillType::kF32) static_cast<float*>(args.data)[i] = value;
    if (args.type == FillType::kByte) static_cast<uint8_t*>(args.data)[i] = static_cast<uint8_t>(value);
  }
}

// A thread for each vector of the shard. The clock starts when earlier work has ended, and the next kernel can fetch
// its weights meanwhile, as it could behind a real collective.
__global__ void fake_collective_kernel(FakeCollectiveArgs args, uint64_t nanoseconds) {
  begin_kernel();
  const uint64_t end = clock_nanoseconds() + nanoseconds;
  const int first = (blockIdx.y * kThreads + threadIdx.x) * kVectorBytes;
  if (args.gathered && first < args.shard.cols) {
    const std::byte* source = &args.shard.at(blockIdx.x, first);
    const uint4 bits = load16(source);
    for (int column = first; column < args.gathered.cols; column += args.shard.cols) {
      std::byte* target = &args.gathered.at(blockIdx.x, column);
      if (target != source) store16(target, bits);
    }
  }
  if (blockIdx.x != 0 || first != 0) return;
  while (clock_nanoseconds() < end) {
  }
}

}  // namespace

void PortableOps::fill_random(const FillRandomArgs& args) {
  note_kernel("fill_random", "portable");
  const auto blocks = static_cast<int32_t>(std::min<int64_t>(ceil_div(args.count, kThreads), 8 * gpu().sm_count));
  launch(gpu(), fill_random_kernel, {.grid = {blocks}, .block = {kThreads}}, args);
}

void PortableOps::fake_collective(const FakeCollectiveArgs& args) {
  note_kernel("fake_collective", "portable");
  LaunchShape shape{.block = {kWarpSize}};
  if (args.gathered) {
    shape = {.grid = {args.gathered.rows, ceil_div(args.shard.cols, kThreads * kVectorBytes)}, .block = {kThreads}};
  }
  launch(gpu(), fake_collective_kernel, shape, args, static_cast<uint64_t>(std::ceil(args.seconds * 1e9)));
}

}  // namespace moat::gpu
