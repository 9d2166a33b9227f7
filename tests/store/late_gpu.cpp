#include "store/late_gpu.h"

#include <cstring>
#include <deque>

#include "backend/cpu/backend.h"
#include "ops/copy_stream.h"
#include "ops/reference/host_device.h"
#include "ops/twinned_ops.h"

namespace moat::test {
namespace {

class Stream {
 public:
  void add(std::function<void()> work) { queue_.push_back(std::move(work)); }
  int64_t end() const { return done_ + std::ssize(queue_); }
  void run_until(int64_t position) {
    for (; done_ < position; ++done_, queue_.pop_front()) queue_.front()();
  }

 private:
  std::deque<std::function<void()>> queue_;
  int64_t done_ = 0;
};

class LateEvent final : public Event {
 public:
  explicit LateEvent(Stream& stream) : stream_(stream) {}
  void record() override { position_ = stream_.end(); }
  bool reached() override { return false; }
  void wait() override { stream_.run_until(position_); }
  double seconds_since(const Event& /*earlier*/) const override { return 0; }

  void hold_up(Stream& other) const {
    other.add([&stream = stream_, position = position_] { stream.run_until(position); });
  }

 private:
  Stream& stream_;
  int64_t position_ = 0;
};

class LateCopies final : public CopyStream {
 public:
  void copy(void* target, const void* source, int64_t bytes) override {
    stream_.add([=] { std::memcpy(target, source, bytes); });
  }
  void copy(Matrix<std::byte> target, Matrix<const std::byte> source) override {
    for (int32_t row = 0; row < source.rows; ++row) copy(target.row(row), source.row(row), source.cols);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<LateEvent>(stream_); }
  void wait_for(const Event& event) override { dynamic_cast<const LateEvent&>(event).hold_up(stream_); }
  void synchronize() override { stream_.run_until(stream_.end()); }

 private:
  Stream stream_;
};

class LateDevice final : public HostDevice {
 public:
  LateDevice() : HostDevice({.is_gpu = true}) {}

  void upload(void* target, std::span<const std::byte> source) override {
    stream.add([=, this, bytes = std::vector(source.begin(), source.end())] { HostDevice::upload(target, bytes); });
  }
  void download(std::span<std::byte> target, const void* source) override {
    stream.add([=, this] { HostDevice::download(target, source); });
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<LateEvent>(stream); }
  void wait_for(const Event& event) override { dynamic_cast<const LateEvent&>(event).hold_up(stream); }
  void synchronize() override { stream.run_until(stream.end()); }
  std::unique_ptr<CopyStream> make_copy_stream() override { return std::make_unique<LateCopies>(); }

  Stream stream;
};

class LateOps final : public TwinnedOps {
 public:
  explicit LateOps(Stream& stream) : TwinnedOps(make_cpu_backend(1).ops, nullptr), stream_(stream) {}

  void gather_rows(const GatherRowsArgs& args) override {
    stream_.add([=, this] { TwinnedOps::gather_rows(args); });
  }
  void pack_experts(const PackExpertsArgs& args) override {
    stream_.add([=, this] { TwinnedOps::pack_experts(args); });
  }
  void experts(const ExpertsArgs& args) override {
    stream_.add([=, this] { TwinnedOps::experts(args); });
  }
  void mix_rows(const MixRowsArgs& args) override {
    stream_.add([=, this] { TwinnedOps::mix_rows(args); });
  }

 private:
  Stream& stream_;
};

}  // namespace

Backend make_late_gpu() {
  auto device = std::make_unique<LateDevice>();
  auto ops = std::make_unique<LateOps>(device->stream);
  return {std::move(device), std::move(ops)};
}

}  // namespace moat::test
