#pragma once

#include "loadgen/endpoint.h"

namespace moat::loadgen {

// Gets a line about once a second, and an empty one when a run is over.
using Progress = std::function<void(const std::string& line)>;

struct RunPlan {
  std::vector<Session> sessions;
  std::optional<int32_t> concurrency;  // if absent, sessions start at their arrival times
  double think_seconds = 0;
  std::string label;
};

struct RunRecord {
  std::vector<Outcome> outcomes;  // of the requests that ended
  bool was_interrupted = false;
  double started = 0;
  double ended = 0;
  double last_session_started = 0;
  // The load generator's own health.
  double peak_busy_share = 0;  // of any one second
  double mean_lateness_seconds = 0;
};

// A session ends at its first failure.
RunRecord run_sessions(const Endpoint& endpoint, const Dialect& dialect, const RunPlan& plan, const Progress& progress);

}  // namespace moat::loadgen
