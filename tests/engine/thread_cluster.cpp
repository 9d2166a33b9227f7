#include "engine/thread_cluster.h"

#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/backoff.h"
#include "base/error.h"
#include "engine/harness.h"

namespace moat::test {
namespace {

class Mail {
 public:
  struct Route {
    int32_t channel;
    int32_t from;
    int32_t to;
    auto operator<=>(const Route&) const = default;
  };

  void post(Route route, std::span<const std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    queues_[route].emplace_back(bytes.begin(), bytes.end());
  }

  std::optional<Message> try_take(Route route) {
    const std::lock_guard lock(mutex_);
    std::deque<Message>& queue = queues_[route];
    if (queue.empty()) return std::nullopt;
    Message message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

  Message take(Route route) {
    for (Backoff backoff;; backoff.pause()) {
      if (auto message = try_take(route)) return std::move(*message);
    }
  }

 private:
  std::mutex mutex_;
  std::map<Route, std::deque<Message>> queues_;
};

class ThreadRanks final : public Communicator {
 public:
  ThreadRanks(Mail& mail, int32_t channel, Shard shard, int32_t first_rank, int64_t max_bytes)
      : mail_(&mail), channel_(channel), shard_(shard), first_rank_(first_rank), max_bytes_(max_bytes) {}

  Shard shard() const override { return shard_; }

  void all_reduce(Matrix<Bf16> values) override {
    ensure(values.stride == values.cols, "an all-reduce needs a dense matrix");
    const std::span own(values.data, values.rows * values.stride);
    std::vector<float> sums(own.size());
    for (const Message& part : exchange(std::as_bytes(own), std::ssize(own) * 2)) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += to_float(reinterpret_cast<const Bf16*>(part.data())[i]);
    }
    std::ranges::transform(sums, own.begin(), to_bf16);
  }

  void sum_own_rows(Matrix<Bf16> values) override {
    without_limit([&] { all_reduce(values); });
    const Matrix<Bf16> own = own_rows(values);
    std::fill(values.data, own.data, to_bf16(NAN));
    std::fill(own.row(own.rows), values.row(values.rows), to_bf16(NAN));
  }

  void gather_rows(Matrix<Bf16> values) override {
    without_limit([&] { Communicator::gather_rows(values); });
  }

 private:
  void without_limit(const std::function<void()>& collective) {
    const int64_t limit = std::exchange(max_bytes_, INT32_MAX);
    collective();
    max_bytes_ = limit;
  }

  void gather_bytes(Matrix<std::byte> values) override {
    const Matrix<std::byte> own = own_columns(values);
    Message packed;
    for (int32_t row = 0; row < own.rows; ++row) packed.insert(packed.end(), own.row(row), own.row(row) + own.cols);
    const std::vector<Message> parts = exchange(packed, std::ssize(packed) * shard_.count);
    for (int32_t rank = 0; rank < shard_.count; ++rank) {
      for (int64_t row = 0; row < own.rows; ++row) {
        std::memcpy(&values.at(row, rank * own.cols), &parts[rank][row * own.cols], own.cols);
      }
    }
  }

  std::vector<Message> exchange(std::span<const std::byte> own, int64_t whole_bytes) {
    ensure(whole_bytes <= max_bytes_, "a collective of {} bytes is over the promised {}", whole_bytes, max_bytes_);
    const int32_t self = first_rank_ + shard_.rank;
    for (int32_t rank = 0; rank < shard_.count; ++rank) mail_->post({channel_, self, first_rank_ + rank}, own);
    std::vector<Message> parts(shard_.count);
    for (int32_t rank = 0; rank < shard_.count; ++rank) {
      parts[rank] = mail_->take({channel_, first_rank_ + rank, self});
      ensure(parts[rank].size() == own.size(), "ranks entered a collective with different sizes");
    }
    return parts;
  }

  Mail* mail_;
  int32_t channel_;
  Shard shard_;
  int32_t first_rank_;
  int64_t max_bytes_;
};

class ThreadStages final : public StageLink {
 public:
  ThreadStages(Mail& mail, Mail::Route in, Mail::Route out) : mail_(&mail), in_(in), out_(out) {}

  void send(std::span<const std::byte> bytes) override { mail_->post(out_, bytes); }
  void receive(std::span<std::byte> bytes) override {
    const Message message = mail_->take(in_);
    ensure(message.size() == bytes.size(), "a stage sent {} bytes where {} were expected", message.size(),
           bytes.size());
    std::ranges::copy(message, bytes.begin());
  }

 private:
  Mail* mail_;
  Mail::Route in_;
  Mail::Route out_;
};

class ThreadCluster final : public Cluster {
 public:
  ThreadCluster(std::shared_ptr<Mail> mail, int32_t rank, int32_t size)
      : mail_(std::move(mail)), rank_(rank), size_(size) {}

  int32_t rank() const override { return rank_; }
  int32_t size() const override { return size_; }
  int32_t ranks_on_device() const override { return 1; }
  int32_t ranks_on_host() const override { return size(); }
  void allow_slow_steps() override {}
  void send(int32_t to, Message message) override { mail_->post({0, rank_, to}, message); }
  std::optional<Message> try_receive(int32_t from) override { return mail_->try_take({0, from, rank_}); }
  Message receive(int32_t from) override { return mail_->take({0, from, rank_}); }
  void note_steps(int64_t /*queued*/, int64_t /*ended*/) override {}
  void check() override {}

  std::unique_ptr<Communicator> make_communicator(int32_t group, int64_t max_bytes, Backend& /*backend*/) override {
    const int32_t channel = ++channels_;
    const Message own = {static_cast<std::byte>(group)};
    for (int32_t rank = 0; rank < size_; ++rank) mail_->post({channel, rank_, rank}, own);
    std::vector<int32_t> members;
    for (int32_t rank = 0; rank < size_; ++rank) {
      if (mail_->take({channel, rank, rank_}) == own) members.push_back(rank);
    }
    const Shard shard{rank_ - members.front(), static_cast<int32_t>(members.size())};
    return std::make_unique<ThreadRanks>(*mail_, channel, shard, members.front(), max_bytes);
  }

  std::unique_ptr<StageLink> make_stage_link(int32_t stage_ranks, Backend& /*backend*/) override {
    const int32_t channel = ++channels_;
    return std::make_unique<ThreadStages>(*mail_, Mail::Route{channel, rank_ - stage_ranks, rank_},
                                          Mail::Route{channel, rank_, rank_ + stage_ranks});
  }

 private:
  std::shared_ptr<Mail> mail_;
  int32_t rank_;
  int32_t size_;
  int32_t channels_ = 0;
};

}  // namespace

ThreadedEngine::ThreadedEngine(const EngineOptions& options, std::function<Backend(int32_t rank)> make_backend) {
  if (!make_backend) make_backend = [](int32_t /*rank*/) { return make_gpu_like_backend(); };
  const int32_t size = options.tp_size * options.pp_size;
  const auto mail = std::make_shared<Mail>();
  for (int32_t rank = 0; rank < size; ++rank) {
    Cluster& cluster = *ranks_.emplace_back(std::make_unique<ThreadCluster>(mail, rank, size));
    if (rank == 0) continue;
    // A failure ends the test at once, where it would otherwise leave the other ranks waiting.
    followers_.push_back(std::async(std::launch::async, [options, make_backend, &cluster]() noexcept {
      follow_engine(options, make_backend(cluster.rank()), cluster);
    }));
  }
  engine_ = start_engine(options, make_backend(0), ranks_.front().get());
}

}  // namespace moat::test
