#pragma once

#include <optional>

#include "loadgen/options.h"

namespace moat::loadgen {

// Closes in on the highest load that meets the limits, by doubling or halving and then by bisection. It takes a load
// that misses them to rule out all higher ones.
class LoadSearch {
 public:
  explicit LoadSearch(double highest_level) : highest_level_(highest_level) {}

  void record(const Load& load, bool meets_limits);

  // Absent once the answer is known to within one user or 10%.
  std::optional<Load> next() const;
  std::optional<Load> best() const;

 private:
  double lowest_miss() const;

  double highest_level_;
  std::vector<Load> met_;
  std::vector<Load> missed_;
};

}  // namespace moat::loadgen
