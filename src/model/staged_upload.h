#pragma once

#include <array>
#include <atomic>

#include "ops/copy_stream.h"
#include "store/task_threads.h"

namespace moat {

// Takes batches of bytes to a device through page-locked buffers. Threads fill two of those while a third is copied,
// since one thread reads the page cache at a tenth of the rate of a GPU's link.
class StagedUpload {
 public:
  // Writes a part of a batch, given where the batch starts. It runs on any thread.
  using Fill = std::function<void(std::byte* batch)>;

  StagedUpload(Device& device, int64_t most_batch_bytes);

  // The batch may land later. Work that `then` gives the device follows it, and precedes the next batch.
  void send(std::byte* target, int64_t bytes, std::vector<Fill> fills, std::function<void()> then = {});
  // Waits for every batch, and for the device.
  void finish();

 private:
  struct Slot {
    Buffer memory;
    std::unique_ptr<Event> copied;
    std::vector<Fill> fills;
    std::atomic<size_t> next_fill = 0;
    std::vector<std::future<void>> fillers;
    std::span<std::byte> target;  // empty once its copy is queued
    std::function<void()> then;
  };

  void queue_copy(Slot& slot);
  void follow_device();

  Device& device_;
  std::unique_ptr<CopyStream> stream_;
  std::unique_ptr<Event> device_done_;
  std::array<Slot, 3> slots_;
  size_t newest_ = 0;
  size_t thread_count_;
  TaskThreads threads_;  // last, so that they stop before the buffers go
};

}  // namespace moat
