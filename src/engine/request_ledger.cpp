#include "engine/request_ledger.h"

namespace moat {
namespace {

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

void RequestLedger::add(RequestId id, const Request& request) {
  const RequestStatus status{
      .id = id, .prompt_tokens = static_cast<int32_t>(request.prompt.size()), .max_tokens = request.max_tokens};
  const std::lock_guard lock(mutex_);
  entries_.emplace(id, Entry{status, Clock::now()});
}

void RequestLedger::erase(RequestId id) {
  const std::lock_guard lock(mutex_);
  entries_.erase(id);
}

void RequestLedger::note_running(std::span<const RunProgress> runs) {
  const std::lock_guard lock(mutex_);
  ++round_;
  for (const RunProgress& run : runs) {
    Entry& entry = entries_.at(run.id);
    if (!entry.queue_seconds) entry.queue_seconds = seconds_since(entry.submitted);
    entry.ran_in_round = round_;
    entry.run = run;
  }
}

void RequestLedger::note_update(Update& update) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.at(update.id);
  entry.status.output_tokens += static_cast<int32_t>(update.tokens.size());
  update.queue_seconds = entry.queue_seconds.value_or(0);
  if (update.finish) entries_.erase(update.id);
}

std::vector<RequestStatus> RequestLedger::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<RequestStatus> all;
  all.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) {
    RequestStatus& status = all.emplace_back(entry.status);
    status.age_seconds = seconds_since(entry.submitted);
    if (entry.ran_in_round != round_) continue;
    status.is_running = true;
    status.computed_tokens = entry.run.computed_tokens;
    status.pages = entry.run.pages;
  }
  return all;
}

}  // namespace moat
