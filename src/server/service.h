#pragma once

#include <atomic>
#include <ctime>
#include <memory>
#include <string>
#include <thread>

#include "server/job_runner.h"
#include "server/service_options.h"
#include "server/tally.h"

namespace moat {

// What an unfinished job counts for against the limits.
struct QueuePlace {
  Tally::Share sequences;
  Tally::Share prompt_tokens;
};

// What the routes work on: the model once it has loaded, and whether it takes requests. Any thread may call it.
class Service {
 public:
  struct Loaded {
    explicit Loaded(ServedModel served);

    const ServedModel model;
    const std::time_t time = std::time(nullptr);
    const std::shared_ptr<Metrics> metrics = std::make_shared<Metrics>(model.names.at(0));
    JobRunner runner{model, *metrics};
    std::jthread load_log;
  };

  explicit Service(const JobLimits& limits) : limits_(limits) {}

  // Once. Until then, routes that need the model answer 503.
  void attach(ServedModel model);
  void refuse_new_requests() { is_draining_ = true; }
  void fail_running_requests();
  // Once. Fails /health and every request, for a cause that the engine may be too stuck to see.
  void fail(std::string reason);

  // Throws an ApiError unless requests can be served.
  Loaded& ready() const;
  // Also while draining or after a failure.
  Loaded& loaded() const { return is_loaded_ ? *loaded_ : ready(); }
  bool is_loaded() const { return is_loaded_; }

  const JobLimits& limits() const { return limits_; }
  // Throws an ApiError if the queue is full. A job may overshoot a limit, so that none is too large ever to start.
  QueuePlace take_place(const Job& job) const;

 private:
  const JobLimits limits_;
  Tally sequences_;
  Tally prompt_tokens_;
  std::unique_ptr<Loaded> loaded_;
  std::atomic<bool> is_loaded_ = false;
  std::atomic<bool> is_draining_ = false;
  std::string failure_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace moat
