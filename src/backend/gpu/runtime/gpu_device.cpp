#include "backend/gpu/runtime/gpu_device.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "backend/gpu/runtime/check.h"
#include "backend/gpu/runtime/graph_recorder.h"
#include "backend/gpu/runtime/streams.h"
#include "backend/gpu/runtime/vendor.h"
#include "base/units.h"
#include "ops/copy_stream.h"

namespace moat::gpu {
namespace {

// Waking from a sleep can take this long, so a shorter wait is polled.
constexpr std::chrono::microseconds kPollTime{200};

cudaStream_t select_stream(const Gpu& gpu) {
  select_gpu(gpu.index);
  return stream_of(gpu);
}

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(const Gpu& gpu) : gpu_(gpu), event_(new_event(gpu.index, cudaEventBlockingSync)) {}

  void record() override { check_cuda(cudaEventRecord(event_.get(), select_stream(gpu_)), "record an event"); }

  bool reached() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) return false;
    check_cuda(status, "finish its work");
    return true;
  }

  void wait() override {
    const auto deadline = std::chrono::steady_clock::now() + kPollTime;
    while (std::chrono::steady_clock::now() < deadline) {
      if (reached()) return;
    }
    check_cuda(cudaEventSynchronize(event_.get()), "finish its work");
  }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, dynamic_cast<const GpuEvent&>(earlier).event_.get(), event_.get()),
               "time two events");
    return 1e-3 * milliseconds;
  }

  void hold_up(const Gpu& waiter) const {
    check_cuda(cudaStreamWaitEvent(select_stream(waiter), event_.get(), 0), "wait for another stream");
  }

 private:
  Gpu gpu_;
  OwnedEvent event_;
};

class GpuCopyStream final : public CopyStream {
 public:
  explicit GpuCopyStream(int32_t index)
      : stream_(new_stream(index)), gpu_{.index = index, .stream = stream_.get()}, idle_(gpu_) {}
  GpuCopyStream(const GpuCopyStream&) = delete;
  GpuCopyStream& operator=(const GpuCopyStream&) = delete;
  ~GpuCopyStream() override { static_cast<void>(cudaStreamSynchronize(stream_.get())); }

  void copy(void* target, const void* source, int64_t bytes) override {
    check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, select_stream(gpu_)), "copy memory");
  }

  void copy(Matrix<std::byte> target, Matrix<const std::byte> source) override {
    if (source.rows == 1 || std::max(target.stride, source.stride) > kMaxPitchBytes) {
      for (int32_t row = 0; row < source.rows; ++row) copy(target.row(row), source.row(row), source.cols);
      return;
    }
    check_cuda(cudaMemcpy2DAsync(target.data, target.stride, source.data, source.stride, source.cols, source.rows,
                                 cudaMemcpyDefault, select_stream(gpu_)),
               "copy memory");
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<GpuEvent>(gpu_); }
  void wait_for(const Event& event) override { dynamic_cast<const GpuEvent&>(event).hold_up(gpu_); }
  void synchronize() override {
    idle_.record();
    idle_.wait();
  }

 private:
  static constexpr int64_t kMaxPitchBytes = std::numeric_limits<int32_t>::max();

  OwnedStream stream_;
  Gpu gpu_;
  GpuEvent idle_;
};

// A failed call is also kept as the thread's last error, where a library would later find it.
bool is_out_of_memory(cudaError_t status) {
  if (status != cudaErrorMemoryAllocation) check_cuda(status, "allocate memory");
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
  return status != cudaSuccess;
}

}  // namespace

GpuDevice::GpuDevice(int32_t index)
    : stream_(new_stream(index)), gpu_(describe_gpu(index, stream_.get())), uploads_(*this), idle_(make_event()) {
  describe_model(gpu_, model_);
}

GpuDevice::~GpuDevice() { static_cast<void>(cudaStreamSynchronize(stream_.get())); }

// Describing the model is slow, so it is done once.
DeviceInfo GpuDevice::info() const {
  select_gpu(gpu_.index);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "measure the GPU's memory");
  DeviceInfo info = model_;
  info.total_bytes = static_cast<int64_t>(total_bytes);
  info.free_bytes = static_cast<int64_t>(free_bytes);
  return info;
}

Buffer GpuDevice::allocate(int64_t bytes) {
  select_gpu(gpu_.index);
  void* data = nullptr;
  if (is_out_of_memory(cudaMalloc(&data, bytes))) {
    throw InputError("Cannot allocate {} on GPU {}, which has {} free: stop its other programs, or ask for less memory",
                     format_bytes(bytes), gpu_.index, format_bytes(info().free_bytes));
  }
  return {static_cast<std::byte*>(data), bytes,
          [](std::byte* memory, int64_t /*bytes*/) { static_cast<void>(cudaFree(memory)); }};
}

Buffer GpuDevice::allocate_host(int64_t bytes) {
  select_gpu(gpu_.index);
  void* data = nullptr;
  if (is_out_of_memory(cudaMallocHost(&data, bytes))) {
    throw InputError("Cannot lock {} of host memory: free some, or raise `ulimit -l`", format_bytes(bytes));
  }
  return {static_cast<std::byte*>(data), bytes,
          [](std::byte* memory, int64_t /*bytes*/) { static_cast<void>(cudaFreeHost(memory)); }};
}

Buffer GpuDevice::pin(std::span<std::byte> memory) {
  select_gpu(gpu_.index);
  if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
    return {};
  }
  return {memory.data(), std::ssize(memory),
          [](std::byte* data, int64_t /*bytes*/) { static_cast<void>(cudaHostUnregister(data)); }};
}

void GpuDevice::upload(void* target, std::span<const std::byte> source) {
  ensure(recorder_ == nullptr, "An upload cannot be part of a graph");
  for (size_t done = 0; done < source.size();) {
    const std::span<std::byte> room = uploads_.take(static_cast<int64_t>(source.size() - done));
    std::memcpy(room.data(), &source[done], room.size());
    check_cuda(cudaMemcpyAsync(static_cast<std::byte*>(target) + done, room.data(), room.size(), cudaMemcpyHostToDevice,
                               select_stream(gpu_)),
               "copy to the GPU");
    done += room.size();
  }
}

void GpuDevice::download(std::span<std::byte> target, const void* source) {
  check_cuda(cudaMemcpyAsync(target.data(), source, target.size(), cudaMemcpyDeviceToHost, select_stream(gpu_)),
             "copy from the GPU");
}

void GpuDevice::fill(void* target, int64_t bytes, std::byte value) {
  check_cuda(cudaMemsetAsync(target, std::to_integer<int>(value), bytes, select_stream(gpu_)), "fill memory");
}

std::unique_ptr<Event> GpuDevice::make_event() { return std::make_unique<GpuEvent>(gpu_); }

void GpuDevice::wait_for(const Event& event) { dynamic_cast<const GpuEvent&>(event).hold_up(gpu_); }

std::unique_ptr<CopyStream> GpuDevice::make_copy_stream() { return std::make_unique<GpuCopyStream>(gpu_.index); }

void GpuDevice::synchronize() {
  idle_->record();
  idle_->wait();
}

std::unique_ptr<Graph> GpuDevice::capture(const std::function<void()>& work) {
  GraphRecorder recorder(gpu_);
  recorder_ = &recorder;
  try {
    work();
  } catch (...) {
    recorder_ = nullptr;
    throw;
  }
  recorder_ = nullptr;
  return recorder.finish();
}

void GpuDevice::call_host(std::function<void()> work) {
  recorder_ == nullptr ? work() : recorder_->cut(std::move(work));
}

}  // namespace moat::gpu
