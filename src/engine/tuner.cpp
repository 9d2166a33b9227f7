#include "engine/tuner.h"

#include <algorithm>
#include <ostream>

#include "base/error.h"
#include "base/log.h"

namespace moat {
namespace {

constexpr float kSlack = 2;  // both back ends round
// A smaller gain is noise, and the built-in kernel is the one that most runs have tested.
constexpr double kLeastGain = 1.01;

// Null if none is right.
const probe::Attempt* find_winner(const probe::Contest& contest) {
  const auto cost = [&](const probe::Attempt& attempt) {
    return attempt.seconds * (attempt.kernel == contest.question.built_in ? 1 : kLeastGain);
  };
  const probe::Attempt* winner = nullptr;
  for (const probe::Attempt& attempt : contest.attempts) {
    if (!attempt.fault && (winner == nullptr || cost(attempt) < cost(*winner))) winner = &attempt;
  }
  return winner;
}

std::string describe(const probe::Attempt& attempt) {
  return attempt.fault ? "wrong" : fmt::format("{:9.1f} us  {}", 1e6 * attempt.seconds, attempt.kernel);
}

}  // namespace

bool tune_kernels(std::span<const probe::Case> cases, KernelTable& table, Backend& tested, Backend& trusted,
                  std::ostream& out, const probe::Timer& timer) {
  const auto print = [&](std::string_view name, std::string_view best, std::string_view built_in) {
    out << fmt::format("{:<44} {:<38} {}\n", name, best, built_in) << std::flush;
  };
  print("op/shape", "fastest", "built in, if another");
  bool is_right = true;
  for (const probe::Case& subject : cases) {
    const auto contest = probe::try_candidates(subject, table, tested, trusted, kSlack, timer);
    if (!contest) continue;
    for (const probe::Attempt& attempt : contest->attempts) {
      log::debug("{}: {}", subject.name, describe(attempt));
      if (attempt.fault) out << fmt::format("WRONG {} on {}: {}\n", subject.name, attempt.kernel, *attempt.fault);
      is_right &= !attempt.fault;
    }
    const probe::Attempt* winner = find_winner(*contest);
    if (winner == nullptr) continue;
    table.set(contest->question.shape, winner->kernel);
    const auto& built_in = *std::ranges::find(contest->attempts, contest->question.built_in, &probe::Attempt::kernel);
    print(subject.name, describe(*winner), winner == &built_in ? "" : describe(built_in));
  }
  return is_right;
}

}  // namespace moat
