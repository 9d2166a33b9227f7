#pragma once

#include <vector>

#include "ops/probe/fixture.h"

namespace moat::probe {

// A case, set up on one back end. It takes over that back end's scratch memory. Timings should go round enough copies
// of the inputs that none is found in a cache.
class Trial {
 public:
  Trial(const Case& subject, Backend& backend, int copies = 1);
  ~Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  // Does not wait for the device.
  void run(int copy = 0);

  // Of the first copy, which must have run just once.
  Fault compare_with(Trial& trusted, float slack = 1);
  double worst_error() const { return fixtures_.front()->worst_error(); }

 private:
  Backend& backend_;
  Buffer scratch_;
  std::vector<std::unique_ptr<Fixture>> fixtures_;
  std::vector<Run> runs_;
};

// Runs the case on both back ends, and gives the first way in which `tested` falls short.
Fault check(const Case& subject, Backend& tested, Backend& trusted);

}  // namespace moat::probe
