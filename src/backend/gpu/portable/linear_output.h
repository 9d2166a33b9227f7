#pragma once

#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {

__device__ __forceinline__ void store_product(const LinearArgs& args, int row, int column, float sum) {
  if (args.out_f32) {
    float& out = args.out_f32.at(row, column);
    out = args.accumulate ? out + sum : sum;
  } else {
    Bf16& out = args.out.at(row, column);
    out = to_bf16(args.accumulate ? to_float(out) + sum : sum);
  }
}

}  // namespace moat::gpu
