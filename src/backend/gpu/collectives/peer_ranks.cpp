#include "backend/gpu/collectives/peer_ranks.h"

#include <algorithm>
#include <cstring>

#include "backend/gpu/collectives/shares.h"
#include "backend/gpu/runtime/check.h"
#include "backend/gpu/runtime/handles.h"
#include "backend/gpu/runtime/vendor.h"
#include "base/log.h"
#include "base/random.h"
#include "base/units.h"

namespace moat::gpu {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;
constexpr uint64_t kTrialPatience = 5 * kSecond;
// Only a last resort: the watchdog ends a stalled rank much sooner, and says which it was.
constexpr uint64_t kServingPatience = 900 * kSecond;

using Mapping = Owned<void*, cudaIpcCloseMemHandle>;

class PeerCommunicator final : public Communicator {
 public:
  PeerCommunicator(Communicator& plain, const RankGroup& group, const Gpu& gpu, Device& device)
      : plain_(plain),
        check_ranks_(group.check),
        gpu_(gpu),
        memory_(device, group.shard.count),
        peers_{.shard = group.shard,
               .turns = memory_.turns.data<uint8_t>(),
               .patience_nanoseconds = kTrialPatience,
               .traps = false} {
    device.synchronize();
  }

  // Returns why it could not, or nothing. It also waits until every inbox is ready.
  std::string map_inboxes(const RankGroup& group) {
    select_gpu(gpu_.index);
    cudaIpcMemHandle_t handle{};
    cudaError_t status = cudaIpcGetMemHandle(&handle, memory_.inbox.data());
    const auto bytes = std::as_bytes(std::span(&handle, 1));
    const std::vector<Message> handles = group.exchange({bytes.begin(), bytes.end()});
    for (int32_t rank = 0; rank < shard().count && status == cudaSuccess; ++rank) {
      void* inbox = memory_.inbox.data();
      if (rank != shard().rank) {
        std::memcpy(&handle, handles[rank].data(), sizeof(handle));
        status = cudaIpcOpenMemHandle(&inbox, handle, cudaIpcMemLazyEnablePeerAccess);
        if (status == cudaSuccess) mappings_.emplace_back(inbox);
      }
      peers_.inboxes[rank] = static_cast<std::byte*>(inbox);
    }
    if (status == cudaSuccess) return {};
    static_cast<void>(cudaGetLastError());  // or a library would find it later
    return fmt::format("one GPU cannot map another's memory ({})", cudaGetErrorString(status));
  }

  void pass_trial(std::unique_ptr<Communicator> plain) {
    owned_plain_ = std::move(plain);
    peers_.patience_nanoseconds = kServingPatience;
    peers_.traps = true;
  }

  Shard shard() const override { return peers_.shard; }

  void all_reduce(Matrix<Bf16> values) override {
    const int64_t bytes = int64_t{values.rows} * values.cols * int64_t{sizeof(Bf16)};
    const bool is_aligned = (reinterpret_cast<intptr_t>(values.data) | bytes) % 16 == 0;
    if (bytes > kMaxPeerBytes || !is_aligned) return plain_.all_reduce(values);
    check_ranks_();
    peer_all_reduce(gpu_, peers_, values);
  }

  void sum_own_rows(Matrix<Bf16> values) override { plain_.sum_own_rows(values); }

 private:
  void gather_bytes(Matrix<std::byte> values) override {
    if (int64_t{values.rows} * values.cols > kMaxPeerBytes || !has_vector_shares(values, shard().count)) {
      return plain_.all_gather(values);
    }
    check_ranks_();
    peer_all_gather(gpu_, peers_, values);
  }

  Communicator& plain_;
  std::unique_ptr<Communicator> owned_plain_;
  std::function<void()> check_ranks_;
  Gpu gpu_;
  PeerMemory memory_;
  std::vector<Mapping> mappings_;
  Peers peers_;
};

// The bits that a sum and then a gather leave. The terms are small integers, so every order of adding them is exact.
Message try_collectives(Communicator& ranks, Device& device, int64_t bytes) {
  const Shard shard = ranks.shard();
  const int32_t width = 8 * shard.count;
  const auto rows = static_cast<int32_t>(bytes / width / int64_t{sizeof(Bf16)});
  std::vector<Bf16> terms(size_t{2} * rows * width);
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i] = to_bf16(std::floor(16 * random_uniform(bytes + shard.rank, i)) + 1);
  }
  const auto sent = std::as_bytes(std::span(terms));
  const Buffer buffer = device.allocate(std::ssize(sent));
  const Buffer host = device.allocate_host(std::ssize(sent));
  const Matrix<Bf16> values = dense_matrix(buffer.data<Bf16>(), 2 * rows, width);
  device.upload(buffer.data(), sent);
  ranks.all_reduce(values.top(rows));
  ranks.all_gather(values.row_range(rows, rows));
  device.download({host.data(), sent.size()}, buffer.data());
  device.synchronize();
  return {host.data(), host.data() + sent.size()};
}

bool agree(Communicator& tested, Communicator& trusted, Device& device, int64_t max_bytes) {
  bool are_equal = true;
  // Every rank makes every call, whatever it finds. Both kinds of sum are tried, and each turn more than once.
  for (const int64_t bytes : {16 * kKiB, kMaxPeerBytes, 100 * kKiB}) {
    const int64_t size = std::min(bytes, max_bytes);
    const Message expected = try_collectives(trusted, device, size);
    are_equal = try_collectives(tested, device, size) == expected && are_equal;
  }
  return are_equal;
}

// The first rank's that has one.
std::string any_fault(const RankGroup& group, const std::string& own) {
  const auto bytes = std::as_bytes(std::span(own));
  for (const Message& fault : group.exchange({bytes.begin(), bytes.end()})) {
    if (!fault.empty()) return {reinterpret_cast<const char*>(fault.data()), fault.size()};
  }
  return {};
}

}  // namespace

PeerMemory::PeerMemory(Device& device, int32_t ranks)
    : inbox(allocate_for_peers(inbox_bytes(ranks), device)), turns(device.allocate(kTurnsBytes)) {
  const std::vector<uint32_t> empty(inbox.bytes() / sizeof(uint32_t), kEmptyWord);
  device.upload(inbox.data(), std::as_bytes(std::span(empty)));
  device.fill(turns.data(), turns.bytes(), std::byte{0});
}

Collectives add_peer_kernels(Collectives plain, const RankGroup& group, int64_t max_bytes, const Gpu& gpu,
                             Device& device) {
  if (!group.is_on_one_host || group.shard.count > kMaxPeers) return plain;
  auto peers = std::make_unique<PeerCommunicator>(*plain.communicator, group, gpu, device);
  std::string fault = any_fault(group, peers->map_inboxes(group));
  if (fault.empty()) {
    const bool agrees = agree(*peers, *plain.communicator, device, max_bytes);
    fault = any_fault(group, agrees ? "" : "the peer-memory kernels failed their trial");
  }
  if (!fault.empty()) {
    if (group.shard.rank == 0) log::warning("Small collectives fall back to {}: {}", plain.transport, fault);
    return plain;
  }
  peers->pass_trial(std::move(plain.communicator));
  return {std::move(peers), fmt::format("peer memory up to {}, and {}", format_bytes(kMaxPeerBytes), plain.transport)};
}

}  // namespace moat::gpu
