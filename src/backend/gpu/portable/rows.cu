// Ops that take each 16-byte vector of a row on its own, or with one sum over the row. A block has one row.
#include <algorithm>

#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kVectorThreads = 128;

// A thread for each vector of a matrix, with rows along x, which alone has room for any number.
LaunchShape thread_per_vector(Matrix<Bf16> matrix) {
  return {.grid = {matrix.rows, ceil_div(matrix.cols, kVectorThreads * kVectorValues)}, .block = {kVectorThreads}};
}

__device__ int own_column() { return (blockIdx.y * kVectorThreads + threadIdx.x) * kVectorValues; }

__global__ void gather_rows_kernel(GatherRowsArgs args) {
  begin_kernel();
  const int column = own_column();
  if (column >= args.out.cols) return;
  const int64_t index = int64_t{args.ids.at(blockIdx.x, 0)} - args.first_id;
  const bool is_held = index >= 0 && index < args.table.rows;
  store16(&args.out.at(blockIdx.x, column), is_held ? load16(&args.table.at(index, column)) : uint4{});
}

__global__ void mix_rows_kernel(MixRowsArgs args) {
  begin_kernel();
  const int column = own_column();
  if (column >= args.out.cols) return;
  Float8 sums{};
#pragma unroll 4
  for (int choice = 0; choice < args.ids.cols; ++choice) {
    const int32_t id = args.ids.at(blockIdx.x, choice);
    const float weight = id != kNone ? args.weights.at(blockIdx.x, choice) : 0;
    const Float8 values = id != kNone ? load_float8(&args.table.at(id, column)) : Float8{};
#pragma unroll
    for (int i = 0; i < kVectorValues; ++i) sums[i] = fmaf(weight, values[i], sums[i]);
  }
  store_float8(&args.out.at(blockIdx.x, column), sums);
}

__device__ __forceinline__ void activate(const GluArgs& args, int column) {
  begin_kernel();
  if (column >= args.out.cols) return;
  const Float8 gate = load_float8(&args.gate.at(blockIdx.x, column));
  Float8 values = load_float8(&args.up.at(blockIdx.x, column));
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) values[i] = fast_activation(args.activation, gate[i], values[i]);
  store_float8(&args.out.at(blockIdx.x, column), values);
}

// The second pass finds the row in the L1 cache.
__device__ __forceinline__ void normalize(const RmsNormArgs& args) {
  const int first = threadIdx.x * kVectorValues;
  const int step = blockDim.x * kVectorValues;
  const Bf16* weights = args.weight + args.first_column;
  uint4 weight = first < args.out.cols ? load16(weights + first) : uint4{};
  begin_kernel();

  const Bf16* input = args.input.row(blockIdx.x);
  float squares = 0;
#pragma unroll 4
  for (int column = first; column < args.input.cols; column += step) {
    const Float8 values = load_float8(input + column);
    squares = dot(values, values, squares);
  }
  const float scale = rsqrtf(block_sum(squares) / args.input.cols + args.epsilon);

  for (int column = first; column < args.out.cols; column += step) {
    if (column != first) weight = load16(weights + column);
    const Float8 factors = unpack_bf16(weight);
    Float8 values = load_float8(input + args.first_column + column);
#pragma unroll
    for (int i = 0; i < kVectorValues; ++i) values[i] *= scale * factors[i];
    store_float8(&args.out.at(blockIdx.x, column), values);
  }
}

__global__ void glu_kernel(GluArgs args) { activate(args, own_column()); }

__global__ void rms_norm_kernel(RmsNormArgs args) { normalize(args); }

__global__ void glu_and_norm_kernel(GluArgs glu, RmsNormArgs norm) {
  if (blockIdx.y == 0) return normalize(norm);
  activate(glu, ((blockIdx.y - 1) * blockDim.x + threadIdx.x) * kVectorValues);
}

int norm_threads(const RmsNormArgs& args) {
  return std::min(round_up(args.input.cols / kVectorValues, kWarpSize), 256);
}

}  // namespace

void PortableOps::gather_rows(const GatherRowsArgs& args) {
  note_kernel("gather_rows", "portable");
  launch(gpu(), gather_rows_kernel, thread_per_vector(args.out), args);
}

void PortableOps::mix_rows(const MixRowsArgs& args) {
  note_kernel("mix_rows", "portable");
  launch(gpu(), mix_rows_kernel, thread_per_vector(args.out), args);
}

void PortableOps::glu(const GluArgs& args) {
  note_kernel("glu", "portable");
  launch(gpu(), glu_kernel, thread_per_vector(args.out), args);
}

void PortableOps::rms_norm(const RmsNormArgs& args) {
  note_kernel("rms_norm", "portable");
  launch(gpu(), rms_norm_kernel, {.grid = {args.out.rows}, .block = {norm_threads(args)}}, args);
}

void PortableOps::glu_and_norm(const GluArgs& glu_part, const RmsNormArgs& norm_part) {
  note_kernel("glu_and_norm", "portable");
  const int threads = norm_threads(norm_part);
  const Extent grid{norm_part.out.rows, 1 + ceil_div(glu_part.out.cols, threads * kVectorValues)};
  launch(gpu(), glu_and_norm_kernel, {.grid = grid, .block = {threads}}, glu_part, norm_part);
}

}  // namespace moat::gpu
