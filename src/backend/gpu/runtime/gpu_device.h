#pragma once

#include "backend/gpu/backend.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/runtime/handles.h"
#include "backend/gpu/runtime/upload_ring.h"
#include "ops/device.h"

namespace moat::gpu {

class GraphRecorder;

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int32_t index);
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;
  ~GpuDevice() override;

  const Gpu& gpu() const { return gpu_; }

  DeviceInfo info() const override;
  Buffer allocate(int64_t bytes) override;
  Buffer allocate_host(int64_t bytes) override;
  Buffer pin(std::span<std::byte> memory) override;
  void upload(void* target, std::span<const std::byte> source) override;
  void download(std::span<std::byte> target, const void* source) override;
  void fill(void* target, int64_t bytes, std::byte value) override;
  std::unique_ptr<Event> make_event() override;
  void wait_for(const Event& event) override;
  void synchronize() override;
  std::unique_ptr<CopyStream> make_copy_stream() override;
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;
  void call_host(std::function<void()> work) override;

 private:
  OwnedStream stream_;
  Gpu gpu_;
  DeviceInfo model_{.backend = std::string(kGpuBackend), .is_gpu = true};
  UploadRing uploads_;
  std::unique_ptr<Event> idle_;
  GraphRecorder* recorder_ = nullptr;  // within capture()
};

}  // namespace moat::gpu
