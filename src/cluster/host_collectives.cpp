#include "cluster/host_collectives.h"

#include <algorithm>

#include "cluster/messages.h"

namespace moat::cluster {
namespace {

// Below this, a message costs more than its bytes do. So a small matrix passes through one rank, in 2 (n - 1)
// messages, and only a large one is shared out among them all, in 2 n (n - 1).
constexpr int64_t kWorthwhileBytes = 64 * kKiB;

Message pack(Matrix<std::byte> part) {
  Message message(size_t{1} * part.rows * part.cols);
  for (int32_t row = 0; row < part.rows; ++row) {
    std::copy_n(part.row(row), part.cols, &message[size_t{1} * row * part.cols]);
  }
  return message;
}

void unpack(const Message& message, Matrix<std::byte> part) {
  ensure_size(message, size_t{1} * part.rows * part.cols);
  for (int32_t row = 0; row < part.rows; ++row) {
    std::copy_n(&message[size_t{1} * row * part.cols], part.cols, part.row(row));
  }
}

void copy_into(std::span<std::byte> target, const Message& message) {
  ensure_size(message, target.size());
  std::ranges::copy(message, target.begin());
}

class HostCommunicator final : public Communicator {
 public:
  HostCommunicator(Mailbox& mailbox, std::vector<int32_t> members, Tag tag)
      : mailbox_(mailbox), members_(std::move(members)), others_(members_), tag_(tag) {
    const auto own = std::ranges::find(others_, mailbox.rank());
    shard_ = {static_cast<int32_t>(own - others_.begin()), static_cast<int32_t>(members_.size())};
    others_.erase(own);
  }

  Shard shard() const override { return shard_; }

  // Each slice is summed by one rank, which gives everyone its bits.
  void all_reduce(Matrix<Bf16> values) override {
    const int64_t count = int64_t{values.rows} * values.cols;
    if (count == 0) return;
    const int64_t owners = std::clamp<int64_t>(count * int64_t{sizeof(Bf16)} / kWorthwhileBytes, 1, shard_.count);
    const auto slice = [&](int64_t owner) {
      return std::span(values.data + count * owner / owners, values.data + count * (owner + 1) / owners);
    };
    for (int32_t owner = 0; owner < owners; ++owner) {
      if (owner != shard_.rank) mailbox_.send(members_[owner], tag_, to_message(std::as_bytes(slice(owner))));
    }
    if (shard_.rank < owners) {
      add_others(slice(shard_.rank));
      mailbox_.send(others_, tag_, to_message(std::as_bytes(slice(shard_.rank))));
    }
    for (int32_t owner = 0; owner < owners; ++owner) {
      if (owner != shard_.rank) copy_into(std::as_writable_bytes(slice(owner)), receive(owner));
    }
  }

 private:
  void gather_bytes(Matrix<std::byte> values) override {
    const int32_t width = values.cols / shard_.count;
    const int64_t share_bytes = int64_t{values.rows} * width;
    if (share_bytes == 0) return;
    const bool is_direct = share_bytes >= kWorthwhileBytes || shard_.count == 2;
    if (!is_direct && shard_.rank != 0) {
      mailbox_.send(members_[0], tag_, pack(own_columns(values)));
      unpack(receive(0), values);
      return;
    }
    if (is_direct) mailbox_.send(others_, tag_, pack(own_columns(values)));
    for (int32_t member = 0; member < shard_.count; ++member) {
      if (member != shard_.rank) unpack(receive(member), values.column_range(member * width, width));
    }
    if (!is_direct) mailbox_.send(others_, tag_, pack(values));
  }

  void add_others(std::span<Bf16> own) {
    sums_.assign(own.size(), 0);
    for (int32_t member = 0; member < shard_.count; ++member) {
      const Message message = member == shard_.rank ? to_message(std::as_bytes(own)) : receive(member);
      ensure_size(message, own.size_bytes());
      const auto* terms = reinterpret_cast<const Bf16*>(message.data());
      for (size_t i = 0; i < own.size(); ++i) sums_[i] += to_float(terms[i]);
    }
    std::ranges::transform(sums_, own.begin(), to_bf16);
  }

  Message receive(int32_t member) { return mailbox_.receive(members_[member], tag_); }

  Mailbox& mailbox_;
  std::vector<int32_t> members_;
  std::vector<int32_t> others_;
  Tag tag_;
  Shard shard_;
  std::vector<float> sums_;
};

class HostStageLink final : public StageLink {
 public:
  HostStageLink(Mailbox& mailbox, int32_t stage_ranks, Tag tag)
      : mailbox_(mailbox), stage_ranks_(stage_ranks), tag_(tag) {}

  void send(std::span<const std::byte> bytes) override {
    mailbox_.send(mailbox_.rank() + stage_ranks_, tag_, to_message(bytes));
  }
  void receive(std::span<std::byte> bytes) override {
    copy_into(bytes, mailbox_.receive(mailbox_.rank() - stage_ranks_, tag_));
  }

 private:
  Mailbox& mailbox_;
  int32_t stage_ranks_;
  Tag tag_;
};

}  // namespace

std::unique_ptr<Communicator> make_host_communicator(Mailbox& mailbox, std::vector<int32_t> members, Tag tag) {
  return std::make_unique<HostCommunicator>(mailbox, std::move(members), tag);
}

std::unique_ptr<StageLink> make_host_stage_link(Mailbox& mailbox, int32_t stage_ranks, Tag tag) {
  return std::make_unique<HostStageLink>(mailbox, stage_ranks, tag);
}

}  // namespace moat::cluster
