// The products on either side of absorbed attention, with a block for each head of each row.
#include "backend/gpu/portable/mla_expansion.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

// A thread has one vector of the absorbed part.
__global__ void mla_absorb_kernel(MlaAbsorbArgs args) {
  begin_kernel();
  const int column = threadIdx.x * kVectorValues;
  const Bf16* query = &args.query.at(blockIdx.x, blockIdx.y * kMlaQueryDim);
  const Bf16* weights = key_weight(args.expansion, blockIdx.y) + column;
  Float8 sums{};
#pragma unroll 8
  for (int k = 0; k < kMlaHeadDim; ++k) {
    const Float8 weight = load_float8(weights + k * kMlaLatentDim);
#pragma unroll
    for (int i = 0; i < kVectorValues; ++i) sums[i] += to_float(query[k]) * weight[i];
  }
  Bf16* out = &args.out.at(blockIdx.x, blockIdx.y * kMlaCacheDim);
  store_float8(out + column, sums);
  if (column < kMlaSharedDim) store16(out + kMlaLatentDim + column, load16(query + kMlaHeadDim + column));
}

// A thread has one output.
__global__ void mla_output_kernel(MlaOutputArgs args) {
  begin_kernel();
  const Bf16* latent = &args.latent.at(blockIdx.x, blockIdx.y * kMlaLatentDim);
  const Bf16* weights = value_weight(args.expansion, blockIdx.y) + threadIdx.x * kMlaLatentDim;
  float sum = 0;
#pragma unroll 8
  for (int k = 0; k < kMlaLatentDim; k += kVectorValues) {
    sum = dot(load_float8(latent + k), load_float8(weights + k), sum);
  }
  const int column = blockIdx.y * kMlaHeadDim + threadIdx.x;
  if (args.gate) sum *= fast_sigmoid(to_float(args.gate.at(blockIdx.x, column)));
  args.out.at(blockIdx.x, column) = to_bf16(sum);
}

}  // namespace

void PortableOps::mla_absorb(const MlaAbsorbArgs& args) {
  note_kernel("mla_absorb", "portable");
  launch(gpu(), mla_absorb_kernel, {.grid = {args.query.rows, args.heads}, .block = {kMlaLatentDim / kVectorValues}},
         args);
}

void PortableOps::mla_output(const MlaOutputArgs& args) {
  note_kernel("mla_output", "portable");
  launch(gpu(), mla_output_kernel, {.grid = {args.latent.rows, args.heads}, .block = {kMlaHeadDim}}, args);
}

}  // namespace moat::gpu
