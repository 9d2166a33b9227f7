#pragma once

#include <iosfwd>

#include "loadgen/summary.h"

namespace moat::loadgen {

struct BenchResult {
  std::string date;  // in UTC
  ServerInfo server;
  Dialect dialect;
  std::string workload_name;
  std::vector<Summary> runs;
  std::optional<Load> highest_load;  // that met the limits
  bool was_interrupted = false;
};

// Prints a row as each run ends, and writes the result file again. On Ctrl-C it returns what it has.
BenchResult run_bench(const BenchOptions& options, Transport& transport, std::ostream& out, const Progress& progress);

}  // namespace moat::loadgen
