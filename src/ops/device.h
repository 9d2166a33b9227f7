#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/types.h"

namespace moat {

class CopyStream;

// Owned memory on a device or on its host, aligned to 256 bytes and not initialised.
class Buffer {
 public:
  using Release = void (*)(std::byte* data, int64_t bytes);

  Buffer() = default;
  Buffer(std::byte* data, int64_t bytes, Release release) : data_(data, Deleter{release, bytes}) {}

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }
  int64_t bytes() const { return data_ ? data_.get_deleter().bytes : 0; }

 private:
  struct Deleter {
    Release release;
    int64_t bytes;
    void operator()(std::byte* data) const { release(data, bytes); }
  };
  std::unique_ptr<std::byte, Deleter> data_;
};

// A point in a device's stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record() = 0;
  virtual bool reached() = 0;
  virtual void wait() = 0;
  // Both events must have been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

// Ops recorded once and replayed with the same arguments.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
};

struct DeviceInfo {
  std::string backend;  // "cpu", "cuda" or "reference"
  std::string name;     // as in "NVIDIA H200"
  bool is_gpu = false;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // now
  // Rough rates, which only weigh one kind of work against another.
  double bytes_per_second = 0;
  double flops_per_second = 0;
};

// Memory and one ordered stream of work. One thread at a time may use it, and that thread may change.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;

  // Both throw an InputError, naming the size, when memory is short.
  virtual Buffer allocate(int64_t bytes) = 0;
  virtual Buffer allocate_host(int64_t bytes) = 0;
  // Makes the caller's own memory as fast to copy as that of allocate_host, while the result lives. If the system
  // refuses, the result is empty and copies are slower. No copy may span two pinned ranges. Any thread may call it.
  virtual Buffer pin(std::span<std::byte> memory) = 0;

  // `source` may be any host memory, and is free again on return. Waits only when much is already queued.
  virtual void upload(void* target, std::span<const std::byte> source) = 0;
  // `target` must come from allocate_host, and is valid once the stream has passed this point.
  virtual void download(std::span<std::byte> target, const void* source) = 0;
  virtual void fill(void* target, int64_t bytes, std::byte value) = 0;

  virtual std::unique_ptr<Event> make_event() = 0;
  // Later work waits for the event's last recording, on a copy stream. The host does not wait.
  virtual void wait_for(const Event& event) = 0;
  virtual void synchronize() = 0;

  virtual std::unique_ptr<CopyStream> make_copy_stream() = 0;

  // Records the ops that `work` issues, without running them. Null on a device that gains nothing from graphs.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;
  // Runs `work` now. In a recording it cuts the graph instead, and each replay runs it between the two segments, on the
  // caller's thread. So `work` may wait for the stream, and issue other ops each time.
  virtual void call_host(std::function<void()> work) = 0;
};

}  // namespace moat
