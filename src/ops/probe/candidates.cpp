#include "ops/probe/candidates.h"

#include "base/error.h"
#include "ops/probe/timing.h"
#include "ops/probe/trial.h"

namespace moat::probe {

std::optional<Contest> try_candidates(const Case& subject, KernelTable& table, Backend& tested, Backend& trusted,
                                      float slack, const Timer& timer) {
  const int copies = timer ? copies_to_miss_the_cache(subject) : 1;
  Trial timed(subject, tested, copies);
  const std::vector<KernelQuestion> questions = table.overhear([&] { timed.run(); });
  tested.device->synchronize();
  if (questions.empty()) return std::nullopt;
  Trial expected(subject, trusted);
  expected.run();

  const KernelTable original = table;
  Contest contest{questions.front()};
  for (const std::string_view kernel : contest.question.candidates) {
    table.set(contest.question.shape, kernel);
    Attempt& attempt = contest.attempts.emplace_back(Attempt{kernel});
    try {
      Trial actual(subject, tested);  // fresh, so that no output is left over from another candidate
      actual.run();
      attempt.fault = actual.compare_with(expected, slack);
    } catch (const InternalError& error) {
      attempt.fault = error.what();
    }
    if (timer && !attempt.fault) attempt.seconds = timer(*tested.device, copies, [&](int copy) { timed.run(copy); });
  }
  table = original;
  return contest;
}

}  // namespace moat::probe
