#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <thread>

#include "engine/generator.h"

namespace moat {

// Load now, and speed, cache hits and acceptance over the period. Nothing if the engine was idle.
std::optional<std::string> describe_load(const SchedulerStats& before, const SchedulerStats& after, double seconds);

// Logs that line once a period, until the thread is destroyed. `generator` must outlive it.
std::jthread start_load_log(const Generator& generator, std::chrono::duration<double> period);

}  // namespace moat
