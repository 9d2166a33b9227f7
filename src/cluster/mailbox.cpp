#include "cluster/mailbox.h"

#include <dlfcn.h>
#include <mpi.h>

#include <array>

#include "base/backoff.h"
#include "base/error.h"

namespace moat::cluster {
namespace {

// A sender that goes on to wait for a reply moves its own messages meanwhile, so help need not come sooner.
constexpr std::chrono::microseconds kPushDelay{100};

void check_mpi(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw InternalError("MPI failed to {}: {}", action, text.data());
}

}  // namespace

struct Mailbox::Outgoing {
  Message message;
  std::vector<MPI_Request> requests;
};

Mailbox::Mailbox() {
  int threading = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading), "start");
  require(threading >= MPI_THREAD_SERIALIZED, "this MPI library was built without threads; use one that has them");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  pusher_ = std::jthread([this](const std::stop_token& stop) { push_messages_out(stop); });
}

Mailbox::~Mailbox() = default;

std::string Mailbox::library_name() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view name = text.data();
  return std::string(name.substr(0, name.find_first_of(",\n")));
}

// When a peer's socket closes, Open MPI 4 has mpirun print advice, and waits for that. mpirun is by then busy killing
// the ranks, so the call would hold up the watchdog until too late. This is the switch behind `mpirun --quiet`.
void Mailbox::silence_library() {
  if (void* is_quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet")) *static_cast<bool*>(is_quiet) = true;
}

std::unique_lock<std::mutex> Mailbox::lock_open() {
  std::unique_lock lock(mutex_);
  ensure(!is_closed_, "{}", why_closed_);
  return lock;
}

void Mailbox::check() {
  if (is_closed_) lock_open();
}

void Mailbox::close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!is_closed_.exchange(true)) why_closed_ = reason;
}

void Mailbox::send(std::span<const int32_t> ranks, Tag tag, Message message) {
  ensure(message.size() <= INT32_MAX, "a message of {} bytes is too long for MPI", message.size());
  const auto lock = lock_open();
  Outgoing& letter = outgoing_.emplace_back(Outgoing{std::move(message), std::vector(ranks.size(), MPI_REQUEST_NULL)});
  for (size_t i = 0; i < ranks.size(); ++i) {
    check_mpi(MPI_Isend(letter.message.data(), static_cast<int>(letter.message.size()), MPI_BYTE, ranks[i], tag,
                        MPI_COMM_WORLD, &letter.requests[i]),
              "send");
  }
  forget_sent();
  if (!outgoing_.empty()) has_outgoing_.notify_one();
}

void Mailbox::forget_sent() {
  outgoing_.remove_if([](Outgoing& letter) {
    int is_sent = 0;
    // A message that cannot be delivered is dropped: the watchdog will find out why.
    return MPI_Testall(static_cast<int>(letter.requests.size()), letter.requests.data(), &is_sent,
                       MPI_STATUSES_IGNORE) != MPI_SUCCESS ||
           is_sent != 0;
  });
}

// A long message moves only while its sender is inside MPI, and the thread that sent it may be waiting for a GPU.
void Mailbox::push_messages_out(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return !outgoing_.empty() && !is_closed_; };
  while (has_outgoing_.wait(lock, stop, has_work) && !stop.stop_requested()) {
    for (Backoff backoff; has_work() && !stop.stop_requested();) {
      lock.unlock();
      std::this_thread::sleep_for(kPushDelay);
      backoff.pause();
      lock.lock();
      if (has_work()) forget_sent();
    }
  }
}

std::optional<Message> Mailbox::try_receive(int32_t from, Tag tag) {
  auto lock = lock_open();
  int has_come = 0;
  MPI_Message handle{};
  MPI_Status status{};
  // A probe looks first and then reads the network, so the second finds what the first brought in.
  for (int probe = 0; probe < 2 && has_come == 0; ++probe) {
    check_mpi(MPI_Improbe(from, tag, MPI_COMM_WORLD, &has_come, &handle, &status), "look for a message");
  }
  if (has_come == 0) return std::nullopt;

  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  Message message(bytes);
  MPI_Request request{};
  check_mpi(MPI_Imrecv(message.data(), bytes, MPI_BYTE, &handle, &request), "receive");
  for (Backoff backoff;;) {
    int is_whole = 0;
    check_mpi(MPI_Test(&request, &is_whole, MPI_STATUS_IGNORE), "receive");
    if (is_whole != 0) return message;
    lock.unlock();
    backoff.pause();
    lock = lock_open();
  }
}

Message Mailbox::receive(int32_t from, Tag tag) {
  ++waiters_;  // never undone by an exception, since that ends the process
  for (Backoff backoff;; backoff.pause()) {
    if (std::optional<Message> message = try_receive(from, tag)) {
      --waiters_;
      ++receipts_;
      return std::move(*message);
    }
  }
}

std::vector<Message> Mailbox::exchange(std::span<const int32_t> ranks, Tag tag, Message own) {
  const int32_t first = ranks.front();
  std::vector<Message> all;
  send(first, tag, std::move(own));
  for (const int32_t member : ranks) all.push_back(receive(rank_ == first ? member : first, tag));
  if (rank_ == first) {
    for (const Message& message : all) send(ranks.subspan(1), tag, message);
  }
  return all;
}

void Mailbox::finish() {
  pusher_ = {};
  close("the ranks have stopped");
  check_mpi(MPI_Finalize(), "stop");
}

}  // namespace moat::cluster
