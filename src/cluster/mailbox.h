#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "ops/cluster.h"

namespace moat::cluster {

// Messages of one tag between two ranks keep their order.
using Tag = int32_t;

// All of moat's use of MPI. Only calls that return at once are used, because MPI's own waits spin and have no end. Any
// thread may call it, and a process makes at most one.
class Mailbox {
 public:
  Mailbox();
  ~Mailbox();

  int32_t rank() const { return rank_; }
  int32_t size() const { return size_; }
  static std::string library_name();
  // For once the ranks have reached each other. Until then, MPI's own advice is of use.
  static void silence_library();

  void send(std::span<const int32_t> ranks, Tag tag, Message message);
  void send(int32_t to, Tag tag, Message message) { send({&to, 1}, tag, std::move(message)); }
  std::optional<Message> try_receive(int32_t from, Tag tag);
  Message receive(int32_t from, Tag tag);
  // Each of `ranks` calls it, and gets all their messages.
  std::vector<Message> exchange(std::span<const int32_t> ranks, Tag tag, Message own);

  // Whether a thread is inside receive(), and how many such calls have returned.
  bool is_waiting() const { return waiters_ > 0; }
  int64_t receipts() const { return receipts_; }

  // From now on every call throws `reason`, and MPI touches no memory of ours.
  void close(const std::string& reason);
  void check();

  // Every rank calls it, once its last message has been read.
  void finish();

 private:
  struct Outgoing;

  // Throws if the mailbox is closed.
  std::unique_lock<std::mutex> lock_open();
  void forget_sent();
  void push_messages_out(const std::stop_token& stop);

  int32_t rank_ = 0;
  int32_t size_ = 1;
  std::atomic<int32_t> waiters_ = 0;
  std::atomic<int64_t> receipts_ = 0;
  std::atomic<bool> is_closed_ = false;

  std::mutex mutex_;  // for MPI and all below
  std::string why_closed_;
  std::list<Outgoing> outgoing_;
  std::condition_variable_any has_outgoing_;
  std::jthread pusher_;
};

}  // namespace moat::cluster
