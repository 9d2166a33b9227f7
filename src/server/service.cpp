#include "server/service.h"

#include "server/load_log.h"

namespace moat {
namespace {

constexpr auto kLoadLogPeriod = std::chrono::seconds(10);

ApiError shutting_down() { return {503, "The server is shutting down; try another", "", "shutting_down"}; }

ApiError engine_failed_because(std::string_view reason) {
  return {503, fmt::format("The engine has failed, so restart the server: {}", reason), "", "engine_failed"};
}

ApiError queue_full(int64_t limit, std::string_view what) {
  return {429, fmt::format("The queue is at its limit of {} {}; try again soon", limit, what), "", "queue_full"};
}

}  // namespace

Service::Loaded::Loaded(ServedModel served)
    : model(std::move(served)), load_log(start_load_log(*model.generator, kLoadLogPeriod)) {}

void Service::attach(ServedModel model) {
  loaded_ = std::make_unique<Loaded>(std::move(model));
  is_loaded_ = true;
}

void Service::fail_running_requests() {
  if (is_loaded_) loaded_->runner.fail_all(shutting_down);
}

void Service::fail(std::string reason) {
  failure_ = std::move(reason);
  has_failed_ = true;
  if (is_loaded_) loaded_->runner.fail_all(engine_failed);
}

Service::Loaded& Service::ready() const {
  if (has_failed_) throw engine_failed_because(failure_);
  // A rank's death makes its launcher stop the rest, so a failure must outrank draining.
  if (const std::string failure = is_loaded_ ? loaded_->model.generator->stats().failure : ""; !failure.empty()) {
    throw engine_failed_because(failure);
  }
  if (is_draining_) throw shutting_down();
  if (!is_loaded_) throw ApiError(503, "The model is loading; try again soon", "", "loading");
  return *loaded_;
}

QueuePlace Service::take_place(const Job& job) const {
  QueuePlace place{Tally::Share(sequences_), Tally::Share(prompt_tokens_)};
  // The engine's own count of those waiting would miss a burst that came during one long step.
  const int64_t running = loaded().model.generator->stats().scheduler.running;
  if (place.sequences.set(job.choices()) - running >= limits_.max_waiting_sequences) {
    throw queue_full(limits_.max_waiting_sequences, "requests");
  }
  int64_t tokens = 0;
  for (const auto& prompt : job.prompts) tokens += std::ssize(prompt) * job.choices_per_prompt;
  if (place.prompt_tokens.set(tokens) >= limits_.max_prompt_tokens) {
    throw queue_full(limits_.max_prompt_tokens, "prompt tokens");
  }
  return place;
}

}  // namespace moat
