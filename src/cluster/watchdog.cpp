#include "cluster/watchdog.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "base/log.h"
#include "cluster/messages.h"

namespace moat::cluster {
namespace {

constexpr std::chrono::milliseconds kPeriod{100};
constexpr std::chrono::milliseconds kCleanUpTime{500};
// mpirun sends SIGTERM one second after a rank has died.
constexpr double kDeathlySilenceSeconds = 0.7;
// A longer gap means that this process was itself held up, as when the machine is paused, and is no fault of others.
constexpr double kLongestTickSeconds = 0.5;
// So that MPI sends it at once.
constexpr size_t kMaxReasonBytes = 2000;

bool exists(int32_t process) { return kill(process, 0) == 0 || errno != ESRCH; }

std::vector<int32_t> partners_of(int32_t rank, const Roster& roster) {
  return rank == 0 ? std::vector(roster.all().begin() + 1, roster.all().end()) : std::vector{0};
}

int32_t neighbour_of(int32_t rank, const Roster& roster) {
  const std::vector<int32_t> local = roster.on_host_of(rank);
  const auto after = std::ranges::upper_bound(local, rank);
  const int32_t next = after == local.end() ? local.front() : *after;
  // Ranks in separate containers cannot see each other's processes.
  return next != rank && exists(roster.process(next)) ? next : kNone;
}

Message encode(const Verdict& verdict) {
  Message message = text_message(verdict.reason.substr(0, kMaxReasonBytes));
  message.push_back(static_cast<std::byte>(verdict.exit_status));
  return message;
}

Verdict decode(Message message) {
  const auto status = std::to_integer<int32_t>(message.back());
  message.pop_back();
  return {status, text_of(message)};
}

}  // namespace

Watchdog::Watchdog(Mailbox& mailbox, const Roster& roster, Tag first_tag, double silence_seconds,
                   std::function<void()> before_exit)
    : mailbox_(mailbox),
      roster_(roster),
      heartbeat_tag_(first_tag),
      verdict_tag_(first_tag + 1),
      silence_seconds_(silence_seconds),
      before_exit_(std::move(before_exit)),
      partners_(partners_of(mailbox.rank(), roster)),
      neighbour_(neighbour_of(mailbox.rank(), roster)),
      vitals_(mailbox.size()),
      step_seconds_(silence_seconds),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::note_steps(int64_t queued, int64_t ended) {
  queued_steps_.store(queued, std::memory_order_relaxed);
  ended_steps_.store(ended, std::memory_order_relaxed);
}

void Watchdog::report(Verdict verdict) { convict(std::move(verdict), kNone); }

std::optional<Verdict> Watchdog::verdict() const {
  const std::lock_guard lock(mutex_);
  return verdict_;
}

void Watchdog::watch(const std::stop_token& stop) {
  double now = 0;
  for (auto last_tick = std::chrono::steady_clock::now(); !stop.stop_requested();) {
    const auto tick = std::chrono::steady_clock::now();
    now += std::min(std::chrono::duration<double>(tick - last_tick).count(), kLongestTickSeconds);
    last_tick = tick;
    try {
      listen(now);
      examine(now);
      mailbox_.send(partners_, heartbeat_tag_,
                    value_message(Heartbeat{queued_steps_, ended_steps_, mailbox_.receipts(), mailbox_.is_waiting()}));
    } catch (const InternalError& error) {
      report({.reason = fmt::format("{} failed: {}", roster_.describe(mailbox_.rank()), error.what())});
    }
    std::unique_lock lock(mutex_);
    if (has_verdict_.wait_for(lock, stop, kPeriod, [&] { return verdict_.has_value(); })) {
      lock.unlock();
      end_process();
    }
  }
}

void Watchdog::listen(double now) {
  vitals_.record(mailbox_.rank(), {queued_steps_, ended_steps_, mailbox_.receipts(), mailbox_.is_waiting()}, now);
  for (const int32_t partner : partners_) {
    while (const auto beat = mailbox_.try_receive(partner, heartbeat_tag_)) {
      vitals_.record(partner, value_of<Heartbeat>(*beat), now);
    }
    if (auto message = mailbox_.try_receive(partner, verdict_tag_)) report(decode(std::move(*message)));
  }
}

void Watchdog::examine(double now) {
  if (neighbour_ != kNone && !exists(roster_.process(neighbour_))) {
    convict({.reason = roster_.describe(neighbour_) + " has died"}, neighbour_);
  }
  for (const int32_t partner : partners_) {
    const double silence = vitals_.seconds_silent(partner, now);
    if (silence > (expects_death_ ? kDeathlySilenceSeconds : silence_seconds_)) {
      convict({.reason = fmt::format("{} has stalled or died: it has been silent for {:.1f} s",
                                     roster_.describe(partner), silence)},
              partner);
    }
  }
  // Later than a silence would be noticed, since a silent rank also holds up its step.
  if (mailbox_.rank() == 0 && vitals_.seconds_stuck(now) > step_seconds_ + 2 * kLongestTickSeconds) {
    std::vector<std::string> names;
    for (const int32_t rank : vitals_.laggards()) names.push_back(roster_.describe(rank));
    report({.reason = fmt::format("a step has stalled for {:.0f} s on {}; if it was only slow, raise --stall-timeout",
                                  vitals_.seconds_stuck(now), fmt::join(names, ", "))});
  }
}

void Watchdog::convict(Verdict verdict, int32_t lost_rank) {
  const std::lock_guard lock(mutex_);
  if (verdict_) return;
  // Rank 0 speaks for all. Without it, its neighbour does, or rank 1 if all find it silent.
  const bool speaks = mailbox_.rank() == 0 || (lost_rank == 0 && (neighbour_ == 0 || mailbox_.rank() == 1));
  if (speaks && verdict.exit_status != 0) log::error("Stopping all ranks: {}", verdict.reason);

  std::vector<int32_t> listeners = partners_;
  std::erase(listeners, lost_rank);
  try {
    mailbox_.send(listeners, verdict_tag_, encode(verdict));
  } catch (const InternalError& error) {
    log::debug("The other ranks could not be told, and will find this one silent: {}", error.what());
  }
  mailbox_.close(verdict.reason);
  verdict_ = std::move(verdict);
  has_verdict_.notify_one();
}

void Watchdog::end_process() {
  std::this_thread::sleep_for(kFarewellTime);
  const std::future<void> cleaning = std::async(std::launch::async, before_exit_);
  cleaning.wait_for(kCleanUpTime);
  std::_Exit(verdict()->exit_status);
}

}  // namespace moat::cluster
