#pragma once

#include "backend/gpu/gpu.h"
#include "ops/communicator.h"

// Collectives in one kernel each, among GPUs that can write to each other's memory.
namespace moat::gpu {

inline constexpr int32_t kMaxPeers = 8;

// Of a matrix that is summed, or of one rank's share of a gathered one. Beyond this, NCCL's latency matters little.
inline constexpr int64_t kMaxPeerBytes = 2 * kMiB;

// Each word of an inbox holds this until data comes. It is a NaN as fp32 and as two bf16, and data that equals it
// arrives with its lowest bit flipped, which is another NaN.
inline constexpr uint32_t kEmptyWord = 0xffa5ffd3;

constexpr int64_t inbox_bytes(int32_t ranks) { return 2 * ranks * kMaxPeerBytes; }
inline constexpr int64_t kTurnsBytes = kMaxPeerBytes / 16;

struct Peers {
  Shard shard;
  std::byte* inboxes[kMaxPeers] = {};  // by rank; all kEmptyWord at first
  uint8_t* turns = nullptr;            // this rank's own; all zero at first
  // A sum goes straight from every rank to every other if that has each send no more than this, and else in two hops.
  int64_t one_hop_bytes = kMiB;
  // How long a kernel waits for its peers. Then it traps, which fails the GPU, or else gives NaN.
  uint64_t patience_nanoseconds = 0;
  bool traps = true;
};

// Every rank makes the same calls in the same order. Addresses and sizes are multiples of 16 bytes. Sums are taken in
// fp32 in the order of the ranks.
void peer_all_reduce(const Gpu& gpu, const Peers& peers, Matrix<Bf16> values);
void peer_all_gather(const Gpu& gpu, const Peers& peers, Matrix<std::byte> values);

}  // namespace moat::gpu
