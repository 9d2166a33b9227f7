#pragma once

#include <utility>

#include "ops/device.h"

namespace moat {

// A device whose memory is the host's, and whose work is done by the time a call returns. Large buffers are mapped, so
// a page costs nothing until it is touched.
class HostDevice : public Device {
 public:
  // The sizes in `info` are ignored: they are read from the system.
  explicit HostDevice(DeviceInfo info) : info_(std::move(info)) {}

  DeviceInfo info() const override;
  Buffer allocate(int64_t bytes) override;
  Buffer allocate_host(int64_t bytes) override { return allocate(bytes); }
  Buffer pin(std::span<std::byte> memory) override;
  void upload(void* target, std::span<const std::byte> source) override;
  void download(std::span<std::byte> target, const void* source) override;
  void fill(void* target, int64_t bytes, std::byte value) override;
  std::unique_ptr<Event> make_event() override;
  void wait_for(const Event& /*event*/) override {}
  void synchronize() override {}
  std::unique_ptr<CopyStream> make_copy_stream() override;
  std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) override { return nullptr; }
  void call_host(std::function<void()> work) override { work(); }

 private:
  DeviceInfo info_;
};

}  // namespace moat
