#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <thread>

#include "ops/copy_stream.h"
#include "store/prefix_disk.h"
#include "store/ram_items.h"

namespace moat {

// One rank's prefixes in RAM and on disk. Each route has its own thread, so a restore never waits behind a save, and no
// step waits for either. One thread at a time may call it.
class PrefixStore {
 public:
  // `disk` may be null.
  PrefixStore(Device& device, RamItems pages, RamItems states, std::unique_ptr<PrefixDisk> disk);

  // All that it names must be left alone until its result has come.
  void start(Transfer transfer);
  // Of any transfer that has ended. Throws if the device has failed.
  std::optional<TransferResult> poll();

 private:
  void serve(std::deque<Transfer>& queue, CopyStream* stream, const std::stop_token& stop);
  // These return how many parts they moved.
  int32_t copy(const Transfer& transfer, CopyStream& stream);
  int32_t read(const Transfer& transfer, const std::stop_token& stop);
  int32_t write(const Transfer& transfer, const std::stop_token& stop);
  int32_t erase();

  RamItems pages_;
  RamItems states_;
  std::unique_ptr<PrefixDisk> disk_;
  std::array<std::unique_ptr<CopyStream>, 2> streams_;
  bool has_failed_to_write_ = false;  // since the last success, so that a full disk does not fill the log

  std::mutex mutex_;
  std::condition_variable_any has_transfers_;
  std::array<std::deque<Transfer>, 4> queues_;  // by route
  std::deque<TransferResult> results_;
  std::exception_ptr failure_;

  std::vector<std::jthread> threads_;  // last, so that they stop before the rest is destroyed
};

}  // namespace moat
