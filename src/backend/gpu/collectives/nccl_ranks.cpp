#include "backend/gpu/collectives/nccl_ranks.h"

#include "backend/gpu/collectives/shares.h"
#include "base/error.h"

namespace moat::gpu {
namespace {

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(NcclGroup& group, int64_t max_bytes, Device& device)
      : group_(group), shares_(device.allocate(max_bytes)) {
    // NCCL picks an algorithm by size, and connects each when it is first used.
    device.fill(shares_.data(), max_bytes, std::byte{0});
    for (int64_t bytes = max_bytes; bytes >= 16 * group.shard().count; bytes /= 8) {
      group.all_reduce(shares_.data<Bf16>(), bytes / int64_t{sizeof(Bf16)});
      group.reduce_scatter(shares_.data<Bf16>(), bytes / int64_t{sizeof(Bf16)} / group.shard().count);
      group.all_gather(shares_.data(), bytes / group.shard().count);
    }
    device.synchronize();
  }

  Shard shard() const override { return group_.shard(); }

  void all_reduce(Matrix<Bf16> values) override { group_.all_reduce(values.data, int64_t{values.rows} * values.cols); }

  void sum_own_rows(Matrix<Bf16> values) override {
    group_.reduce_scatter(values.data, int64_t{own_rows(values).rows} * values.cols);
  }

 private:
  void gather_bytes(Matrix<std::byte> values) override {
    const int64_t bytes = int64_t{values.rows} * values.cols;
    if (values.rows == 1) return group_.all_gather(values.data, bytes / shard().count);
    ensure(bytes <= shares_.bytes(), "a gather of {} bytes exceeds the {} reserved", bytes, shares_.bytes());
    pack_own_share(group_.gpu(), values, shard(), shares_.data());
    group_.all_gather(shares_.data(), bytes / shard().count);
    unpack_shares(group_.gpu(), values, shard(), shares_.data());
  }

  NcclGroup& group_;
  Buffer shares_;
};

class NcclStageLink final : public StageLink {
 public:
  NcclStageLink(NcclGroup& group, Device& device) : group_(group) {
    constexpr int64_t kGreetingBytes = 4 * kMiB;
    const Buffer greeting = device.allocate(kGreetingBytes);
    const std::span bytes(greeting.data(), kGreetingBytes);
    if (group.shard().rank > 0) receive(bytes);
    if (group.shard().rank + 1 < group.shard().count) send(bytes);
    device.synchronize();
  }

  void send(std::span<const std::byte> bytes) override { group_.send(bytes, group_.shard().rank + 1); }
  void receive(std::span<std::byte> bytes) override { group_.receive(bytes, group_.shard().rank - 1); }

 private:
  NcclGroup& group_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(NcclGroup& group, int64_t max_bytes, Device& device) {
  return std::make_unique<NcclCommunicator>(group, max_bytes, device);
}

std::unique_ptr<StageLink> make_nccl_stage_link(NcclGroup& group, Device& device) {
  return std::make_unique<NcclStageLink>(group, device);
}

}  // namespace moat::gpu
