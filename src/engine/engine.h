#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/stall.h"
#include "engine/generator.h"
#include "engine/request_ledger.h"
#include "engine/stall_watch.h"
#include "sched/scheduler.h"

namespace moat {

// The step loop, on a thread of its own. It plans the next step while the device runs this one.
class Engine final : public Generator {
 public:
  struct Parts {
    ModelInfo model;
    SchedulerConfig scheduler;
    StoredPrefixes on_disk;
    std::unique_ptr<Executor> executor;
    int32_t most_in_flight = 1;
    double stall_seconds = kDefaultStallSeconds;
    // Optional: adds what only the executor knows. Called on the engine's thread after each step.
    std::function<void(EngineStats&)> add_stats;
  };

  explicit Engine(Parts parts);

  const ModelInfo& model() const override { return model_; }
  RequestId submit(Request request, Listener listener) override;
  void cancel(RequestId id) override;
  EngineStats stats() const override;
  std::vector<RequestStatus> list_requests() const override { return ledger_.list(); }
  void flush_cache(std::function<void(int64_t freed_pages)> done) override;

 private:
  struct Arrival {
    RequestId id;
    Request request;
    Listener listener;
  };

  void loop(const std::stop_token& stop);
  // Waits for some if there is nothing else to do. False once the engine must stop.
  bool take_orders(const std::stop_token& stop);
  void step();
  void deliver_oldest();
  void start_transfers();
  void finish_transfers();
  void settle_flushes();
  // Keeps what the unfinished requests have computed, and lets the copies to RAM and the disk end.
  void save_before_stopping();
  // False if the newest plan awaits masks that depend on a result yet to come.
  bool settle_masks();
  void publish_stats();
  void log_state() const;
  void fail(const std::string& reason);

  const ModelInfo model_;
  const size_t pipeline_stages_;
  const std::chrono::duration<double> saving_time_;

  // Only the engine's thread uses these.
  Scheduler scheduler_;
  std::unique_ptr<Executor> executor_;
  size_t most_in_flight_;
  std::function<void(EngineStats&)> add_stats_;
  std::vector<PlanSummary> in_flight_;
  std::chrono::steady_clock::time_point told_time_ = std::chrono::steady_clock::now();  // to the scheduler
  bool owes_masks_ = false;
  bool is_idle_ = false;  // the last turn found nothing to run
  std::vector<std::function<void(int64_t)>> unsettled_flushes_;
  std::unordered_map<RequestId, Listener> listeners_;
  EngineStats stats_;

  mutable std::mutex mutex_;
  std::condition_variable_any orders_changed_;
  uint64_t submitted_ = 0;
  std::vector<Arrival> arrivals_;
  std::vector<RequestId> cancellations_;
  std::vector<std::function<void(int64_t)>> flushes_;
  EngineStats published_stats_;
  std::vector<PlanSummary> published_in_flight_;

  RequestLedger ledger_;
  StallWatch stall_watch_;

  std::jthread thread_;  // last, so that it stops before the rest is destroyed
};

}  // namespace moat
