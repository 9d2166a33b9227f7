#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <unordered_map>

#include "server/job.h"
#include "server/metrics.h"
#include "server/reply_sink.h"

namespace moat {

class WorkQueue;

// Runs jobs on the engine. Updates are decoded and handed to sinks on one thread of its own, which alone touches a
// running job, so the engine's thread only queues them. Any thread may call it.
class JobRunner {
 public:
  using Clock = std::chrono::steady_clock;
  enum class JobId : uint64_t {};

  // Both must outlive it.
  JobRunner(const ServedModel& model, Metrics& metrics);
  JobRunner(const JobRunner&) = delete;
  JobRunner& operator=(const JobRunner&) = delete;
  ~JobRunner();

  // `job` has passed check_job. Latencies count from `arrival`.
  JobId start(std::shared_ptr<const Job> job, std::unique_ptr<ReplySink> sink, Clock::time_point arrival);
  // Does nothing if the job has ended.
  void cancel(JobId id);
  void fail_all(ApiError (*make_error)());

 private:
  struct Choice;
  struct Running;

  // An exception from `work` fails that job alone.
  void guard(JobId id, const std::function<void(Running&)>& work);
  void submit(JobId id, Running& running, std::vector<Request>& requests);
  void deliver(JobId id, Running& running, int32_t index, Update update);
  void record_times(const Running& running, Choice& choice, int32_t index, const ChoiceDelta& delta);
  void fail(JobId id, const ApiError& error);
  void remove(JobId id);

  const ServedModel& model_;
  Metrics& metrics_;
  std::atomic<uint64_t> started_ = 0;
  std::unordered_map<JobId, std::shared_ptr<Running>> running_;
  std::shared_ptr<WorkQueue> queue_;  // shared with the engine's listeners, which may outlive the runner
};

ApiError engine_failed();

}  // namespace moat
