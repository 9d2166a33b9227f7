// The ranks are streams of one GPU, each with its own inbox, so their kernels really run together and wait for each
// other. Sizes are kept so small that all their blocks fit on the GPU at once.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "backend/gpu/backend.h"
#include "backend/gpu/collectives/peer_ranks.h"
#include "backend/gpu/collectives/shares.h"
#include "backend/gpu/runtime/gpu_device.h"
#include "base/random.h"

namespace moat::gpu {
namespace {

// Streams that shared a hardware queue would wait for each other for ever.
const int kOwnQueues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/1);

using Bits = std::vector<uint16_t>;
constexpr int64_t kValuesBytes = kMiB;
constexpr uint64_t kPatienceNanoseconds = 2'000'000'000;

Bits random_values(uint64_t seed, int32_t count) {
  Bits bits(count);
  for (int32_t i = 0; i < count; ++i) bits[i] = to_bf16(4 * random_uniform(seed, i) - 2).bits;
  return bits;
}

Bits sum_in_order(const std::vector<Bits>& terms) {
  Bits sums(terms[0].size());
  for (size_t i = 0; i < sums.size(); ++i) {
    float sum = 0;
    for (const Bits& term : terms) sum += to_float(Bf16{term[i]});
    sums[i] = to_bf16(sum).bits;
  }
  return sums;
}

struct Rank {
  explicit Rank(int32_t ranks) : memory(device, ranks) {}

  void write(const Bits& bits) {
    device.upload(values.data(), std::as_bytes(std::span(bits)));
    device.synchronize();
  }
  Bits read(size_t count) {
    device.download({host.data(), 2 * count}, values.data());
    device.synchronize();
    return {host.data<uint16_t>(), host.data<uint16_t>() + count};
  }
  void reduce(int32_t count) { peer_all_reduce(device.gpu(), peers, dense_matrix(values.data<Bf16>(), 1, count)); }
  Matrix<std::byte> columns(int32_t rows, int32_t width, int32_t stride) const {
    return {values.data(), rows, 2 * width * peers.shard.count, 2 * stride};
  }

  GpuDevice device{0};
  PeerMemory memory;
  Buffer values = device.allocate(kValuesBytes);
  Buffer host = device.allocate_host(kValuesBytes);
  Peers peers;
};

class PeerKernels : public testing::TestWithParam<int32_t> {
 protected:
  void SetUp() override {
    if (const auto reason = why_no_gpu()) GTEST_SKIP() << *reason;
    for (int32_t index = 0; index < GetParam(); ++index) ranks_.push_back(std::make_unique<Rank>(GetParam()));
    for (int32_t index = 0; Rank& rank : ranks()) {
      rank.device.synchronize();
      rank.peers = {.shard = {index++, GetParam()},
                    .turns = rank.memory.turns.data<uint8_t>(),
                    .one_hop_bytes = 4 * kKiB * (GetParam() - 1),
                    .patience_nanoseconds = kPatienceNanoseconds,
                    .traps = false};
      for (int32_t other = 0; other < GetParam(); ++other)
        rank.peers.inboxes[other] = ranks_[other]->memory.inbox.data();
    }
  }

  std::vector<std::reference_wrapper<Rank>> ranks() {
    std::vector<std::reference_wrapper<Rank>> all;
    all.reserve(ranks_.size());
    for (const auto& rank : ranks_) all.emplace_back(*rank);
    return all;
  }

  std::vector<Bits> write_random(int32_t count) {
    std::vector<Bits> written;
    for (Rank& rank : ranks()) rank.write(written.emplace_back(random_values(++seed_, count)));
    return written;
  }

  // What `rank` should hold once the others' columns have come.
  Bits gathered(const std::vector<Bits>& before, int32_t rank, int32_t width, int32_t stride) const {
    Bits bits = before[rank];
    for (size_t i = 0; i < bits.size(); ++i) {
      if (const size_t owner = i % stride / width; owner < before.size()) bits[i] = before[owner][i];
    }
    return bits;
  }

 private:
  std::vector<std::unique_ptr<Rank>> ranks_;
  uint64_t seed_ = 0;
};

TEST_P(PeerKernels, EveryRankGetsTheSumInRankOrderAtAnySize) {
  for (const int32_t count : {8, 7168, 2048, 2056, 8, 8 * 7168, 1032, 7168}) {
    const std::vector<Bits> before = write_random(count + 8);
    const Bits sum = sum_in_order(before);
    for (Rank& rank : ranks()) rank.reduce(count);
    for (Rank& rank : ranks()) {
      Bits expected = before[rank.peers.shard.rank];
      std::copy_n(sum.begin(), count, expected.begin());
      ASSERT_TRUE(rank.read(count + 8) == expected) << count << " values on rank " << rank.peers.shard.rank;
    }
  }
}

TEST_P(PeerKernels, AGatherFillsTheOthersColumnsAndNoMore) {
  for (const auto& [rows, width] : {std::pair{1, 8}, {8, 448}, {3, 24}, {33, 56}}) {
    const int32_t stride = width * GetParam() + 16;
    const std::vector<Bits> before = write_random(rows * stride);
    for (Rank& rank : ranks()) peer_all_gather(rank.device.gpu(), rank.peers, rank.columns(rows, width, stride));
    for (Rank& rank : ranks()) {
      ASSERT_TRUE(rank.read(rows * stride) == gathered(before, rank.peers.shard.rank, width, stride)) << rows;
    }
  }
}

TEST_P(PeerKernels, AGraphOfMixedCallsCanBeReplayedWithRanksOutOfStep) {
  constexpr int32_t kCounts[] = {512, 2304, 64};  // an odd number of calls, so that each replay starts on a new turn
  std::vector<std::unique_ptr<Graph>> graphs;
  for (Rank& rank : ranks()) {
    graphs.push_back(rank.device.capture([&] {
      for (const int32_t count : kCounts) rank.reduce(count);
    }));
  }
  std::vector<Bits> expected = write_random(2304);
  constexpr int32_t kReplays = 5;
  for (int32_t replay = 0; replay < kReplays; ++replay) {
    for (int32_t i = 0; i < GetParam(); ++i) graphs[(i + replay) % GetParam()]->replay();
    for (const int32_t count : kCounts) {
      const Bits sum = sum_in_order(expected);
      for (Bits& bits : expected) std::copy_n(sum.begin(), count, bits.begin());
    }
  }
  for (Rank& rank : ranks()) EXPECT_TRUE(rank.read(2304) == expected[rank.peers.shard.rank]);
}

TEST_P(PeerKernels, DataThatLooksLikeAnEmptyInboxStillArrives) {
  Bits empty(8 * GetParam());
  for (size_t i = 0; i < empty.size(); ++i) empty[i] = static_cast<uint16_t>(kEmptyWord >> i % 2 * 16);
  for (Rank& rank : ranks()) rank.write(empty);
  for (Rank& rank : ranks()) peer_all_gather(rank.device.gpu(), rank.peers, rank.columns(1, 8, 8 * GetParam()));
  for (size_t i = 0; i < empty.size(); i += 2) empty[i] ^= 1;
  for (Rank& rank : ranks()) EXPECT_EQ(rank.read(empty.size()), empty);
}

TEST_P(PeerKernels, ARankWhosePeersNeverComeGivesUp) {
  write_random(8);
  Rank& rank = ranks().front();
  rank.peers.patience_nanoseconds = 1'000'000;
  rank.reduce(8);
  for (const uint16_t bits : rank.read(8)) EXPECT_TRUE(std::isnan(to_float(Bf16{bits})));
}

TEST_P(PeerKernels, SharesPackedForNcclUnpackToTheGatheredMatrix) {
  const Buffer shares = ranks().front().get().device.allocate(kValuesBytes);
  for (const auto& [rows, width] : {std::pair{5, 3}, {40, 448}}) {
    const int32_t stride = width * GetParam() + 8;
    const std::vector<Bits> before = write_random(rows * stride);
    for (Rank& rank : ranks()) {
      pack_own_share(rank.device.gpu(), rank.columns(rows, width, stride), rank.peers.shard, shares.data());
      rank.device.synchronize();
    }
    for (Rank& rank : ranks()) {
      unpack_shares(rank.device.gpu(), rank.columns(rows, width, stride), rank.peers.shard, shares.data());
      ASSERT_TRUE(rank.read(rows * stride) == gathered(before, rank.peers.shard.rank, width, stride)) << rows;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ranks, PeerKernels, testing::Values(2, 3, kMaxPeers), testing::PrintToStringParamName());

}  // namespace
}  // namespace moat::gpu
