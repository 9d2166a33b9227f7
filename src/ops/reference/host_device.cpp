#include "ops/reference/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/error.h"
#include "base/units.h"
#include "ops/copy_stream.h"
#include "ops/reference/host_limits.h"

namespace moat {
namespace {

constexpr int64_t kAlignmentBytes = 256;
constexpr int64_t kHugePageBytes = 2 * kMiB;

class HostEvent final : public Event {
 public:
  void record() override { time_ = std::chrono::steady_clock::now(); }
  bool reached() override { return true; }
  void wait() override {}
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - dynamic_cast<const HostEvent&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class HostCopyStream final : public CopyStream {
 public:
  void copy(void* target, const void* source, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes, static_cast<std::byte*>(target));
  }
  void copy(Matrix<std::byte> target, Matrix<const std::byte> source) override {
    for (int32_t row = 0; row < source.rows; ++row) copy(target.row(row), source.row(row), source.cols);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(); }
  void wait_for(const Event& /*event*/) override {}
  void synchronize() override {}
};

Buffer from_heap(int64_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, kAlignmentBytes, std::max<int64_t>(bytes, 1)) != 0) return {};
  return {static_cast<std::byte*>(data), bytes, [](std::byte* owned, int64_t /*bytes*/) { std::free(owned); }};
}

// Maps a huge page more than is needed, and trims both ends to align the rest.
Buffer from_mapping(int64_t bytes) {
  const int64_t kept = round_up(bytes, kHugePageBytes);
  void* mapping = mmap(nullptr, kept + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return {};
  const auto address = reinterpret_cast<intptr_t>(mapping);
  const int64_t head = round_up(address, kHugePageBytes) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(data + kept, kHugePageBytes - head);
  madvise(data, kept, MADV_HUGEPAGE);
  return {data, bytes, [](std::byte* owned, int64_t size) { munmap(owned, round_up(size, kHugePageBytes)); }};
}

}  // namespace

DeviceInfo HostDevice::info() const {
  const HostMemory memory = host_memory();
  DeviceInfo info = info_;
  info.total_bytes = memory.total_bytes;
  info.free_bytes = memory.free_bytes;
  return info;
}

Buffer HostDevice::allocate(int64_t bytes) {
  Buffer buffer = bytes < kHugePageBytes ? from_heap(bytes) : from_mapping(bytes);
  if (buffer.data() == nullptr) {
    throw InputError("cannot reserve {} of host memory, with {} free: use a smaller model or cache",
                     format_bytes(bytes), format_bytes(host_memory().free_bytes));
  }
  return buffer;
}

Buffer HostDevice::pin(std::span<std::byte> memory) {
  return {memory.data(), std::ssize(memory), [](std::byte* /*data*/, int64_t /*bytes*/) {}};
}

void HostDevice::upload(void* target, std::span<const std::byte> source) {
  std::ranges::copy(source, static_cast<std::byte*>(target));
}

void HostDevice::download(std::span<std::byte> target, const void* source) {
  std::copy_n(static_cast<const std::byte*>(source), target.size(), target.data());
}

void HostDevice::fill(void* target, int64_t bytes, std::byte value) {
  std::fill_n(static_cast<std::byte*>(target), bytes, value);
}

std::unique_ptr<Event> HostDevice::make_event() { return std::make_unique<HostEvent>(); }

std::unique_ptr<CopyStream> HostDevice::make_copy_stream() { return std::make_unique<HostCopyStream>(); }

}  // namespace moat
