// A thread owns one 16-byte vector. It writes it into its peers' inboxes, and polls its own inbox until no word is
// kEmptyWord. Data is its own flag, so there is no barrier or fence, and a call costs one trip over the link.
//
// An inbox is [2 turns][sender][vector]. A reader empties what it has read. Each vector changes turn whenever it is
// used, and keeps its turn on the GPU, so a graph can be replayed. Two turns are enough: a rank writes a place again
// only after the call between, which needed the reader's next vector, sent after the reader's emptying kernel ended.
//
// A large sum takes two hops, so that a rank sends twice the matrix rather than a copy for each peer: each warp's
// vectors go to one rank, which sends their sum to all.
#include "backend/gpu/collectives/peer_kernels.h"
#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kVectorBytes = sizeof(uint4);
constexpr int kMaxVectors = kMaxPeerBytes / kVectorBytes;

// A set of ranks, as bits.
using Ranks = uint32_t;

__device__ __forceinline__ bool has(Ranks ranks, int rank) { return (ranks >> rank & 1) != 0; }

__device__ __forceinline__ uint4 load_fresh(const uint4* address) {
  uint4 bits;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(address)
               : "memory");
  return bits;
}

__device__ __forceinline__ void store_now(uint4* address, uint4 bits) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(bits.x), "r"(bits.y),
               "r"(bits.z), "r"(bits.w)
               : "memory");
}

// Every word is tested, since a vector need not arrive all at once.
__device__ __forceinline__ bool has_come(uint4 bits) {
  return bits.x != kEmptyWord && bits.y != kEmptyWord && bits.z != kEmptyWord && bits.w != kEmptyWord;
}

__device__ __forceinline__ uint4 never_empty(uint4 bits) {
  const auto mend = [](uint32_t word) { return word == kEmptyWord ? word ^ 1 : word; };
  return {mend(bits.x), mend(bits.y), mend(bits.z), mend(bits.w)};
}

// One thread's part in one call.
class Exchange {
 public:
  __device__ __forceinline__ Exchange(const Peers& peers, int vector) : peers_(peers) {
    const int turn = peers.turns[vector];
    peers.turns[vector] = static_cast<uint8_t>(turn ^ 1);
    first_place_ = turn * peers.shard.count * kMaxVectors + vector;
  }

  __device__ __forceinline__ Ranks others() const { return ((1U << peers_.shard.count) - 1) ^ 1U << peers_.shard.rank; }

  __device__ __forceinline__ void send(Ranks receivers, uint4 bits) const {
#pragma unroll
    for (int rank = 0; rank < kMaxPeers; ++rank) {
      if (has(receivers, rank)) store_now(place(rank, peers_.shard.rank), bits);
    }
  }

  // Calls take(rank, bits) for each rank in order: those of `senders` with what they sent, and this one with `own`.
  template <typename Take>
  __device__ __forceinline__ void receive(Ranks senders, uint4 own, Take take) const {
    uint4* const first = place(peers_.shard.rank, 0);
    uint4 letters[kMaxPeers];
    for (uint64_t deadline = 0, polls = 1;; ++polls) {
      bool have_come = true;
#pragma unroll
      for (int rank = 0; rank < kMaxPeers; ++rank) {
        letters[rank] = has(senders, rank) ? load_fresh(first + rank * kMaxVectors) : own;
      }
#pragma unroll
      for (int rank = 0; rank < kMaxPeers; ++rank) have_come &= has_come(letters[rank]);
      if (have_come || (polls % 1024 == 0 && gives_up(deadline))) break;
    }
#pragma unroll
    for (int rank = 0; rank < kMaxPeers; ++rank) {
      if (has(senders, rank)) store_now(first + rank * kMaxVectors, {kEmptyWord, kEmptyWord, kEmptyWord, kEmptyWord});
      if (has(senders, rank) || rank == peers_.shard.rank) take(rank, letters[rank]);
    }
  }

 private:
  __device__ __forceinline__ uint4* place(int receiver, int sender) const {
    return reinterpret_cast<uint4*>(peers_.inboxes[receiver]) + first_place_ + sender * kMaxVectors;
  }

  __device__ __forceinline__ bool gives_up(uint64_t& deadline) const {
    const uint64_t now = clock_nanoseconds();
    if (deadline == 0) deadline = now + peers_.patience_nanoseconds;
    if (now > deadline && peers_.traps) __trap();
    return now > deadline;
  }

  const Peers& peers_;
  int first_place_;
};

__global__ void __launch_bounds__(kThreads)
    all_reduce_kernel(const __grid_constant__ Peers peers, uint4* values, int vectors, bool takes_two_hops) {
  begin_kernel();
  const int vector = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (vector >= vectors) return;
  const uint4 own = never_empty(values[vector]);
  const Exchange exchange(peers, vector);

  if (const int summer = vector / kWarpSize % peers.shard.count; takes_two_hops && summer != peers.shard.rank) {
    exchange.send(1U << summer, own);
    exchange.receive(1U << summer, own, [&](int rank, uint4 bits) {
      if (rank == summer) values[vector] = bits;
    });
    return;
  }

  if (!takes_two_hops) exchange.send(exchange.others(), own);
  Float8 sum{};
  exchange.receive(exchange.others(), own, [&](int /*rank*/, uint4 bits) {
    const Float8 term = unpack_bf16(bits);
#pragma unroll
    for (int i = 0; i < kVectorValues; ++i) sum[i] += term[i];
  });
  const uint4 total = never_empty(pack_bf16(sum));
  if (takes_two_hops) exchange.send(exchange.others(), total);
  values[vector] = total;
}

__global__ void __launch_bounds__(kThreads)
    all_gather_kernel(const __grid_constant__ Peers peers, Matrix<std::byte> values, int row_vectors) {
  begin_kernel();
  const int vector = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (vector >= values.rows * row_vectors) return;
  uint4* const first = reinterpret_cast<uint4*>(values.row(vector / row_vectors)) + vector % row_vectors;
  const uint4 own = never_empty(first[peers.shard.rank * row_vectors]);
  const Exchange exchange(peers, vector);
  exchange.send(exchange.others(), own);
  exchange.receive(exchange.others(), own, [&](int rank, uint4 bits) { first[rank * row_vectors] = bits; });
}

LaunchShape thread_for_each(int32_t vectors) { return {.grid = {ceil_div(vectors, kThreads)}, .block = {kThreads}}; }

}  // namespace

void peer_all_reduce(const Gpu& gpu, const Peers& peers, Matrix<Bf16> values) {
  const int32_t vectors = values.rows * values.cols / kVectorValues;
  const int32_t others = peers.shard.count - 1;
  launch(gpu, all_reduce_kernel, thread_for_each(vectors), peers, reinterpret_cast<uint4*>(values.data), vectors,
         others > 1 && int64_t{vectors} * kVectorBytes * others > peers.one_hop_bytes);
}

void peer_all_gather(const Gpu& gpu, const Peers& peers, Matrix<std::byte> values) {
  const int32_t row_vectors = values.cols / peers.shard.count / kVectorBytes;
  launch(gpu, all_gather_kernel, thread_for_each(values.rows * row_vectors), peers, values, row_vectors);
}

}  // namespace moat::gpu
