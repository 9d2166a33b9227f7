#pragma once

#include <vector>

#include "base/error.h"
#include "ops/device.h"

namespace moat {

// Host memory, reserved at start, for values on their way from the device.
template <typename T>
class Download {
 public:
  Download(Device& device, int64_t most) : device_(&device), buffer_(device.allocate_host(bytes(most + 1))) {}

  void start(const T* source, int64_t count) {
    count_ = 0;
    append(source, count);
  }
  void append(const T* source, int64_t count) {
    ensure(bytes(count_ + count) < buffer_.bytes(), "a download of {} values does not fit its buffer", count_ + count);
    if (count > 0) device_->download(std::as_writable_bytes(std::span(buffer_.data<T>() + count_, count)), source);
    count_ += count;
  }

  // Valid once the stream has passed the last append.
  std::vector<T> values() const { return {buffer_.data<T>(), buffer_.data<T>() + count_}; }

 private:
  static int64_t bytes(int64_t count) { return count * int64_t{sizeof(T)}; }

  Device* device_;
  Buffer buffer_;
  int64_t count_ = 0;
};

}  // namespace moat
