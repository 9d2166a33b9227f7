#pragma once

#include "backend/gpu/gpu.h"
#include "ops/communicator.h"

// A gathered matrix has each rank's columns side by side, whereas NCCL wants each rank's share whole, one after
// another.
namespace moat::gpu {

void pack_own_share(const Gpu& gpu, Matrix<std::byte> values, Shard shard, std::byte* shares);
void unpack_shares(const Gpu& gpu, Matrix<std::byte> values, Shard shard, std::byte* shares);

// Whether each rank's columns of every row are whole, aligned 16-byte vectors.
inline bool has_vector_shares(Matrix<std::byte> values, int32_t ranks) {
  return (reinterpret_cast<intptr_t>(values.data) | values.stride | values.cols / ranks) % 16 == 0;
}

}  // namespace moat::gpu
