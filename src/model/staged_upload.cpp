#include "model/staged_upload.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/reference/host_limits.h"

namespace moat {
namespace {

constexpr int kMostThreads = 16;

}  // namespace

StagedUpload::StagedUpload(Device& device, int64_t most_batch_bytes)
    : device_(device),
      stream_(device.make_copy_stream()),
      device_done_(device.make_event()),
      thread_count_(std::min(host_processors(), kMostThreads)),
      threads_(static_cast<int>(thread_count_)) {
  for (Slot& slot : slots_) {
    slot.memory = device.allocate_host(most_batch_bytes);
    slot.copied = stream_->make_event();
  }
  follow_device();
}

void StagedUpload::send(std::byte* target, int64_t bytes, std::vector<Fill> fills, std::function<void()> then) {
  Slot& previous = slots_[newest_];
  newest_ = (newest_ + 1) % slots_.size();
  Slot& slot = slots_[newest_];
  ensure(bytes <= slot.memory.bytes(), "a batch of {} bytes does not fit its buffer", bytes);
  slot.copied->wait();
  slot.target = {target, static_cast<size_t>(bytes)};
  slot.then = std::move(then);
  slot.fills = std::move(fills);
  slot.next_fill = 0;
  // A task for each thread and not each fill, since waking a thread takes this one several microseconds.
  while (slot.fillers.size() < std::min(slot.fills.size(), thread_count_)) {
    slot.fillers.push_back(threads_.post([&slot](int /*thread*/) {
      for (size_t i = slot.next_fill++; i < slot.fills.size(); i = slot.next_fill++) slot.fills[i](slot.memory.data());
    }));
  }
  queue_copy(previous);
}

void StagedUpload::finish() {
  queue_copy(slots_[newest_]);
  stream_->synchronize();
  device_.synchronize();
}

void StagedUpload::queue_copy(Slot& slot) {
  if (slot.target.empty()) return;
  finish_all(slot.fillers);
  const std::span target = std::exchange(slot.target, {});
  stream_->copy(target.data(), slot.memory.data(), std::ssize(target));
  slot.copied->record();
  if (!slot.then) return;
  device_.wait_for(*slot.copied);
  slot.then();
  follow_device();
}

void StagedUpload::follow_device() {
  device_done_->record();
  stream_->wait_for(*device_done_);
}

}  // namespace moat
