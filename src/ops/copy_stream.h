#pragma once

#include "base/matrix.h"
#include "ops/device.h"

namespace moat {

// Copies between a device and its host, in either direction, in order, and beside the device's own work. One thread at
// a time may use it, which need not be the device's. It must not outlive the device.
class CopyStream {
 public:
  virtual ~CopyStream() = default;

  // Both sides are in use until the stream has passed this point. Host memory should be pinned.
  virtual void copy(void* target, const void* source, int64_t bytes) = 0;
  virtual void copy(Matrix<std::byte> target, Matrix<const std::byte> source) = 0;

  virtual std::unique_ptr<Event> make_event() = 0;
  // Later copies wait for the event's last recording, on any stream of the device. The host does not wait.
  virtual void wait_for(const Event& event) = 0;
  virtual void synchronize() = 0;
};

}  // namespace moat
