#include "store/prefix_store.h"

#include "base/error.h"
#include "base/log.h"

namespace moat {
namespace {

struct Part {
  bool is_state = false;
  int32_t source = 0;
  int32_t target = 0;
};

Part part_of(const Transfer& transfer, size_t index) {
  if (index == transfer.source_pages.size()) return {true, transfer.source_state, transfer.target_state};
  return {false, transfer.source_pages[index], transfer.target_pages[index]};
}

std::vector<PageLabel> label_parts(const Transfer& transfer) {
  std::vector<PageLabel> labels = label_pages(transfer.salt, transfer.tokens);
  const auto skipped = std::ssize(labels) - std::ssize(transfer.source_pages);
  labels.push_back(labels.back());
  labels.erase(labels.begin(), labels.begin() + skipped);
  return labels;
}

}  // namespace

PrefixStore::PrefixStore(Device& device, RamItems pages, RamItems states, std::unique_ptr<PrefixDisk> disk)
    : pages_(std::move(pages)),
      states_(std::move(states)),
      disk_(std::move(disk)),
      streams_{device.make_copy_stream(), device.make_copy_stream()} {
  for (size_t route = 0; route < (disk_ ? queues_.size() : streams_.size()); ++route) {
    CopyStream* stream = route < streams_.size() ? streams_[route].get() : nullptr;
    threads_.emplace_back([this, route, stream](const std::stop_token& stop) { serve(queues_[route], stream, stop); });
  }
}

void PrefixStore::start(Transfer transfer) {
  const Route route = transfer.route == Route::kEraseDisk ? Route::kRamToDisk : transfer.route;
  const std::lock_guard lock(mutex_);
  queues_.at(static_cast<size_t>(route)).push_back(std::move(transfer));
  has_transfers_.notify_all();
}

std::optional<TransferResult> PrefixStore::poll() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (results_.empty()) return std::nullopt;
  const TransferResult result = results_.front();
  results_.pop_front();
  return result;
}

void PrefixStore::serve(std::deque<Transfer>& queue, CopyStream* stream, const std::stop_token& stop) {
  try {
    std::unique_lock lock(mutex_);
    while (has_transfers_.wait(lock, stop, [&] { return !queue.empty(); }) && !stop.stop_requested()) {
      const Transfer transfer = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      const int32_t parts = stream != nullptr                     ? copy(transfer, *stream)
                            : transfer.route == Route::kDiskToRam ? read(transfer, stop)
                            : transfer.route == Route::kRamToDisk ? write(transfer, stop)
                                                                  : erase();
      lock.lock();
      results_.push_back({transfer.id, parts});
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
  }
}

int32_t PrefixStore::copy(const Transfer& transfer, CopyStream& stream) {
  const bool saves = transfer.route == Route::kDeviceToRam;
  int32_t done = 0;
  try {
    for (; done < transfer.parts(); ++done) {
      const auto [is_state, source, target] = part_of(transfer, done);
      RamItems& items = is_state ? states_ : pages_;
      std::byte* next = items.at(saves ? target : source).data();
      for (const Matrix<std::byte> on_device : items.layout().parts(saves ? source : target)) {
        const Matrix<std::byte> in_ram = dense_matrix(next, on_device.rows, on_device.cols);
        saves ? stream.copy(in_ram, on_device) : stream.copy(on_device, in_ram);
        next = in_ram.row(in_ram.rows);
      }
    }
  } catch (const InputError& error) {
    log::warning("a prefix is not kept in RAM: {}", error.what());
  }
  stream.synchronize();
  return done;
}

int32_t PrefixStore::read(const Transfer& transfer, const std::stop_token& stop) {
  const std::vector<PageLabel> labels = label_parts(transfer);
  int32_t done = 0;
  try {
    for (; done < transfer.parts() && !stop.stop_requested(); ++done) {
      const auto [is_state, source, target] = part_of(transfer, done);
      (is_state ? disk_->states() : disk_->pages())
          .read(source, labels[done], (is_state ? states_ : pages_).at(target));
    }
  } catch (const InputError& error) {
    log::warning("the prefix cache misses on disk: {}", error.what());
  }
  return done;
}

int32_t PrefixStore::write(const Transfer& transfer, const std::stop_token& stop) {
  int32_t done = 0;
  try {
    const std::vector<PageLabel> labels = label_parts(transfer);
    for (; done < transfer.parts() && !stop.stop_requested(); ++done) {
      const auto [is_state, source, target] = part_of(transfer, done);
      (is_state ? disk_->states() : disk_->pages())
          .write(target, labels[done], (is_state ? states_ : pages_).at(source));
    }
    disk_->pages().sync();
    disk_->states().sync();
    has_failed_to_write_ = false;
  } catch (const InputError& error) {
    if (done == transfer.parts()) done = 0;  // the sync failed, so any of them may be lost
    if (!std::exchange(has_failed_to_write_, true)) {
      log::warning("the prefix cache cannot save to disk, and will keep trying: {}", error.what());
    }
  }
  return done;
}

int32_t PrefixStore::erase() {
  try {
    for (const DiskItems* items : {&disk_->pages(), &disk_->states()}) {
      items->cut_to(0);
      items->sync();
    }
  } catch (const InputError& error) {
    log::warning("the flushed prefixes are still on disk, so delete them before the next start: {}", error.what());
  }
  return 0;
}

}  // namespace moat
