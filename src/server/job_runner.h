#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <unordered_map>

#include "server/job.h"
#include "server/metrics.h"
#include "server/reply_sink.h"
#include "server/request_record.h"

namespace moat {

class WorkQueue;

struct JobStatus {
  RequestLabel label;
  double age_seconds = 0;
  Usage usage;                       // so far
  std::vector<RequestId> sequences;  // the engine's, for the choices that have not ended
};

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

  // `job` has passed check_job. `make_sink` is called at once. Latencies count from `arrival`.
  JobId start(std::shared_ptr<const Job> job, const std::function<std::unique_ptr<ReplySink>()>& make_sink,
              Clock::time_point arrival, RequestLabel label = {});
  // Does nothing if the job has ended.
  void cancel(JobId id);
  void fail_all(ApiError (*make_error)());

  // The callbacks of these run on the runner's thread. An abort sees every job whose sink has been made.
  void abort(std::function<bool(const RequestLabel&)> selects, std::function<void(int64_t count)> done);
  void list(std::function<void(std::vector<JobStatus> oldest_first)> done);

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
  // Shared from making a sink, which may tell a client of its job, until that job is queued.
  std::shared_mutex starting_;
  std::unordered_map<JobId, std::shared_ptr<Running>> running_;
  std::shared_ptr<WorkQueue> queue_;  // shared with the engine's listeners, which may outlive the runner
};

ApiError engine_failed();

}  // namespace moat
