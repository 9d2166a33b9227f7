#include "ops/probe/trial.h"

namespace moat::probe {

Trial::Trial(const Case& subject, Backend& backend, int copies)
    : backend_(backend), scratch_(backend.device->allocate(subject.scratch_bytes)) {
  // No op may count on what scratch memory holds. A host would spend most of a small case on poisoning it all.
  const int64_t poisoned_bytes = backend.device->info().is_gpu ? scratch_.bytes() : kMiB;
  backend.device->fill(scratch_.data(), std::min(poisoned_bytes, kBaseScratchBytes), kPoison);
  backend.ops->set_scratch({scratch_.data(), static_cast<size_t>(scratch_.bytes())});
  for (int copy = 0; copy < copies; ++copy) {
    runs_.push_back(subject.set_up(*fixtures_.emplace_back(std::make_unique<Fixture>(backend))));
  }
  backend.device->synchronize();
}

void Trial::run(int copy) {
  backend_.ops->set_scratch({scratch_.data(), static_cast<size_t>(scratch_.bytes())});
  runs_.at(copy)(*backend_.ops);
}

Trial::~Trial() { backend_.ops->set_scratch({}); }

Fault Trial::compare_with(Trial& trusted, float slack) {
  return fixtures_.front()->compare_with(*trusted.fixtures_.front(), slack);
}

Fault check(const Case& subject, Backend& tested, Backend& trusted) {
  Trial actual(subject, tested);
  actual.run();
  Trial expected(subject, trusted);
  expected.run();
  return actual.compare_with(expected);
}

}  // namespace moat::probe
