#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sched/request.h"
#include "sched/stats.h"
#include "store/expert_stats.h"

namespace moat {

struct ModelInfo {
  int32_t vocab_size = 0;
  int32_t max_context = 0;  // prompt and output together
  std::vector<TokenId> eos_tokens;
  int32_t max_proposals = 0;  // 0 without speculation
  bool is_rehearsal = false;
  std::string device_name;
  int32_t replaced_kernels = 0;  // ops whose fast kernels failed the check at start-up
};

struct EngineStats {
  SchedulerStats scheduler;
  ExpertStats experts;
  // Steps with no prefill, and their time on the device.
  int64_t decode_steps = 0;
  double decode_seconds = 0;
  // In a rehearsal, sums over sampled steps and layers: the experts chosen, and how many even routing would choose.
  double distinct_experts = 0;
  double even_distinct_experts = 0;
  std::string failure;  // why the engine stopped; empty while it runs
  std::string stall;    // empty unless a step is overdue; unlike a failure, that may pass
};

struct RequestStatus {
  RequestId id{};
  bool is_running = false;  // otherwise it waits, to start or to resume
  int32_t prompt_tokens = 0;
  int32_t max_tokens = 0;
  int32_t computed_tokens = 0;  // of the prompt and the output, cached ones included
  int32_t output_tokens = 0;
  int32_t pages = 0;
  double age_seconds = 0;
};

// What a front end sees of the engine. Any thread may call it, and no call waits for the model.
class Generator {
 public:
  // Called on the engine's thread, so it must not block. A cancelled request may still get updates already on their
  // way.
  using Listener = std::function<void(Update)>;

  virtual ~Generator() = default;
  virtual const ModelInfo& model() const = 0;
  virtual RequestId submit(Request request, Listener listener) = 0;
  // Does nothing if the request has ended.
  virtual void cancel(RequestId id) = 0;
  virtual EngineStats stats() const = 0;
  // The unfinished ones, oldest first.
  virtual std::vector<RequestStatus> list_requests() const = 0;
  // Empties the prefix cache of all that no running request holds. `done` is called on the engine's thread.
  virtual void flush_cache(std::function<void(int64_t freed_pages)> done) = 0;
};

}  // namespace moat
