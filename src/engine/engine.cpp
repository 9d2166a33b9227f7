#include "engine/engine.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace moat {
namespace {

// Another rank can fail while there is no work.
constexpr std::chrono::milliseconds kIdleCheckPeriod{200};

}  // namespace

Engine::Engine(Parts parts)
    : model_(std::move(parts.model)),
      scheduler_(std::move(parts.scheduler)),
      executor_(std::move(parts.executor)),
      most_in_flight_(parts.most_in_flight),
      add_stats_(std::move(parts.add_stats)) {
  publish_stats();
  thread_ = std::jthread([this](const std::stop_token& stop) { loop(stop); });
}

RequestId Engine::submit(Request request, Listener listener) {
  const std::lock_guard lock(mutex_);
  const RequestId id{++submitted_};
  arrivals_.push_back({id, std::move(request), std::move(listener)});
  orders_changed_.notify_one();
  return id;
}

void Engine::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  cancellations_.push_back(id);
  orders_changed_.notify_one();
}

EngineStats Engine::stats() const {
  const std::lock_guard lock(mutex_);
  return published_stats_;
}

void Engine::loop(const std::stop_token& stop) {
  try {
    while (take_orders(stop)) step();
    while (executor_->poll(/*wait=*/true)) {
      // Memory must outlive the plans in flight.
    }
  } catch (const std::exception& error) {
    fail(error.what());
    while (take_orders(stop)) {
      // Each is answered with the failure.
    }
  }
}

bool Engine::take_orders(const std::stop_token& stop) {
  const bool has_failed = !stats_.failure.empty();
  std::vector<Arrival> arrivals;
  std::vector<RequestId> cancellations;
  {
    std::unique_lock lock(mutex_);
    if (has_failed || !scheduler_.has_work()) {
      orders_changed_.wait_for(lock, stop, kIdleCheckPeriod,
                               [&] { return !arrivals_.empty() || !cancellations_.empty(); });
    }
    arrivals.swap(arrivals_);
    cancellations.swap(cancellations_);
  }

  for (Arrival& arrival : arrivals) {
    try {
      require(!has_failed, "the engine has failed");
      scheduler_.add(arrival.id, std::move(arrival.request));
      listeners_.emplace(arrival.id, std::move(arrival.listener));
    } catch (const InputError& error) {
      log::warning("refused a request: {}", error.what());
      arrival.listener({.id = arrival.id, .finish = FinishReason::kEngineFailed});
    }
  }
  for (const RequestId id : cancellations) {
    if (listeners_.erase(id) > 0) scheduler_.cancel(id);
  }
  return !stop.stop_requested();
}

void Engine::step() {
  while (in_flight_.size() < most_in_flight_) {
    const std::optional<StepPlan> plan = scheduler_.next_plan();
    if (!plan) break;
    publish_stats();  // on a CPU the step runs inside submit, and may be long
    executor_->submit(*plan);
    in_flight_.push_back(plan->sequences.back().kind != SequenceKind::kPrefill);
  }

  std::vector<Update> updates;
  if (in_flight_.empty()) {
    ensure(!scheduler_.has_work(), "the scheduler has requests but can plan no step");
    executor_->poll(/*wait=*/false);  // throws if another rank has failed
  } else {
    const StepResult result = executor_->poll(/*wait=*/true).value();
    if (in_flight_.front()) {
      ++stats_.decode_steps;
      stats_.decode_seconds += result.seconds;
    }
    in_flight_.pop_front();
    updates = scheduler_.complete(result);
  }

  publish_stats();  // first, so that a client which has its reply finds it counted
  for (Update& update : updates) {
    const auto listener = listeners_.find(update.id);
    const bool is_last = update.finish.has_value();
    listener->second(std::move(update));
    if (is_last) listeners_.erase(listener);
  }
}

void Engine::publish_stats() {
  stats_.scheduler = scheduler_.stats();
  if (add_stats_) add_stats_(stats_);
  const std::lock_guard lock(mutex_);
  published_stats_ = stats_;
}

void Engine::fail(const std::string& reason) {
  log::error("the engine has stopped: {}", reason);
  stats_.failure = reason;
  {
    const std::lock_guard lock(mutex_);
    published_stats_.failure = reason;
  }
  for (auto& [id, listener] : std::exchange(listeners_, {}))
    listener({.id = id, .finish = FinishReason::kEngineFailed});
}

}  // namespace moat
