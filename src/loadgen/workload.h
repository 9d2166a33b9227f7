#pragma once

#include <string>
#include <vector>

#include "loadgen/options.h"

namespace moat::loadgen {

// A stretch of a prompt: `text` if there is any, or else `tokens` made up from `key`. Within a run, pieces with one key
// begin alike. No two runs share any.
struct Piece {
  uint64_t key = 0;
  int32_t tokens = 0;
  std::string text;
};

struct Turn {
  std::vector<Piece> pieces;
  int32_t output_tokens = 0;
  std::string model_answer;  // if there is one, its length replaces `output_tokens`
  bool is_long = false;
};

// One user's requests, each sent once the last is answered, with all that went before.
struct Session {
  std::vector<Turn> turns;
  double arrival_seconds = 0;  // unless the load is a number of users
};

class Workload {
 public:
  // Reads the data set, if there is one.
  explicit Workload(WorkloadOptions options);

  const WorkloadOptions& options() const { return options_; }
  std::string name() const;
  bool is_from_file() const { return !recorded_.empty(); }
  bool has_real_text() const { return !options_.sharegpt_file.empty(); }
  bool has_own_times() const { return !options_.mooncake_file.empty(); }
  bool shares_prefixes() const { return has_own_times() || options_.turns > 1 || options_.shared_prefix_tokens > 0; }

  // In tokens. For a data set, it is taken to have no bound.
  int32_t longest_first_prompt() const;
  // Enough for a run that is not mostly ramp and drain.
  int32_t default_sessions(const Load& load) const;
  // Fewer than `count` if the data set has no more.
  std::vector<Session> sessions(int32_t count, uint64_t seed) const;

 private:
  WorkloadOptions options_;
  std::vector<Session> recorded_;
};

// Gaps have a gamma distribution: a `burstiness` of 1 is Poisson, and less is burstier.
void set_arrivals(std::vector<Session>& sessions, double rate, double burstiness, uint64_t seed);

// Both throw an InputError that names the place at fault.
std::vector<Session> read_sharegpt(const std::filesystem::path& file, int32_t max_turns);
std::vector<Session> read_mooncake(const std::filesystem::path& file);

}  // namespace moat::loadgen
