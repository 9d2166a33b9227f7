#pragma once

#include <memory>
#include <string>

#include "engine/generator.h"
#include "server/gpu_meter.h"
#include "server/reply_sink.h"

namespace moat {

struct FinishedChoice {
  Finish finish = Finish::kStop;
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  double total_seconds = 0;
  double decode_seconds = 0;  // from its first token
};

// The body of /metrics, under vLLM's names where it has one. Any thread may call it.
class Metrics {
 public:
  explicit Metrics(std::string model_name);
  ~Metrics();

  void observe_queue_time(double seconds);
  void observe_first_token(double seconds);
  // Once for each step that yields tokens, however many.
  void observe_inter_token(double seconds);
  void observe_finish(const FinishedChoice& choice);
  void observe_status(int http_status);

  std::string render(const EngineStats& stats, const ModelInfo& model, const GpuReading& gpus) const;

 private:
  struct Observed;

  std::string model_name_;
  std::unique_ptr<Observed> observed_;
};

// The share of cache pages that requests hold, from 0 to 1.
double cache_usage(const SchedulerStats& stats);

}  // namespace moat
