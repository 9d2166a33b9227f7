#pragma once

#include <span>

#include "loadgen/bench.h"

// A benchmark's result, for the terminal and for its file.
namespace moat::loadgen {

std::string load_name(const Load& load);
const char* api_name(Api api);

std::string report_heading(const BenchOptions& options, const BenchResult& result);
// For the last of the runs, with those of its warnings that are new.
std::string report_row(std::span<const Summary> runs);
std::string report_ending(const BenchOptions& options, const BenchResult& result);

// docs/bench.md gives the format.
std::string result_json(const BenchOptions& options, const BenchResult& result);

}  // namespace moat::loadgen
