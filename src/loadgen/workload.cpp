#include "loadgen/workload.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/random.h"

namespace moat::loadgen {
namespace {

constexpr double kMinSessions = 8;
constexpr double kSessionsPerUser = 5;
constexpr double kArrivalSeconds = 60;
constexpr uint64_t kPrefixKeys = uint64_t{1} << 63;

int32_t draw(Lengths lengths, uint64_t bits) {
  return lengths.least + static_cast<int32_t>(bits % (static_cast<uint64_t>(lengths.most - lengths.least) + 1));
}

Session make_session(const WorkloadOptions& options, int32_t index, uint64_t seed) {
  const uint64_t key = random_bits(seed, index);
  // Evenly spaced, so that a short run has its share too.
  const bool is_long = std::llround((index + 1) * options.long_share) > std::llround(index * options.long_share);
  Session session;
  for (uint64_t number = 0; number < static_cast<uint64_t>(options.turns); ++number) {
    Turn turn{.output_tokens = draw(options.output_tokens, random_bits(key, 2 * number)), .is_long = is_long};
    if (number == 0 && options.shared_prefix_tokens > 0) {
      turn.pieces.push_back({kPrefixKeys + index % options.prefixes, options.shared_prefix_tokens});
    }
    const int32_t tokens = draw(options.input_tokens, random_bits(key, 2 * number + 1));
    turn.pieces.push_back(
        {static_cast<uint64_t>(index) << 32 | number, is_long && number == 0 ? options.long_input_tokens : tokens});
    session.turns.push_back(std::move(turn));
  }
  return session;
}

}  // namespace

Workload::Workload(WorkloadOptions options) : options_(std::move(options)) {
  if (has_real_text()) recorded_ = read_sharegpt(options_.sharegpt_file, options_.turns);
  if (has_own_times()) recorded_ = read_mooncake(options_.mooncake_file);
}

std::string Workload::name() const {
  if (has_own_times()) return "mooncake";
  std::string name = has_real_text() ? "sharegpt" : "synthetic";
  if (options_.turns > 1) name += "+multi-turn";
  if (options_.shared_prefix_tokens > 0) name += "+shared-prefix";
  if (options_.long_share > 0) name += "+mixed";
  return name;
}

int32_t Workload::longest_first_prompt() const {
  if (is_from_file()) return INT32_MAX;
  return options_.shared_prefix_tokens +
         std::max(options_.input_tokens.most, options_.long_share > 0 ? options_.long_input_tokens : 0);
}

int32_t Workload::default_sessions(const Load& load) const {
  if (load == Load{}) return static_cast<int32_t>(recorded_.size());
  return static_cast<int32_t>(
      std::max(kMinSessions, load.level() * (load.concurrency ? kSessionsPerUser : kArrivalSeconds)));
}

std::vector<Session> Workload::sessions(int32_t count, uint64_t seed) const {
  std::vector<Session> chosen;
  if (has_real_text()) {
    std::ranges::sample(recorded_, std::back_inserter(chosen), count, std::mt19937_64(seed));
  } else if (has_own_times()) {
    chosen.assign(recorded_.begin(), recorded_.begin() + std::min<int64_t>(count, std::ssize(recorded_)));
  } else {
    for (int32_t index = 0; index < count; ++index) chosen.push_back(make_session(options_, index, seed));
  }
  return chosen;
}

void set_arrivals(std::vector<Session>& sessions, double rate, double burstiness, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::gamma_distribution<double> gap(burstiness, 1);
  double end = 0;
  for (Session& session : sessions) {
    session.arrival_seconds = end;
    end += gap(generator);
  }
  // Stretched so that even a short run has the rate asked for.
  const double scale = end > 0 ? static_cast<double>(sessions.size()) / rate / end : 0;
  for (Session& session : sessions) session.arrival_seconds *= scale;
}

}  // namespace moat::loadgen
