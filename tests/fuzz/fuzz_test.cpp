#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "fuzz/mutator.h"
#include "fuzz/targets.h"
#include "support/files.h"

namespace moat::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultRuns = 500;
constexpr size_t kMaxKeptInputs = 2000;
constexpr unsigned kHangSeconds = 120;

int64_t setting(const char* variable, int64_t fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : std::stoll(text);
}

// Empty if the input was accepted. Otherwise the start of the reason, without the parts that vary most.
std::string outcome_of(const Target& target, const std::string& input) {
  // With no spare room and no NUL at the end, so that a sanitizer sees a read past it.
  const std::vector<char> exact(input.begin(), input.end());
  try {
    target.run({exact.data(), exact.size()});
  } catch (const InputError& error) {
    std::string reason = "refused";
    for (const char c : std::string_view(error.what()).substr(0, 120)) {
      if (c == '\'' || c == '"') break;
      if (c >= 'a' && c <= 'z') reason += c;
    }
    return reason;
  }
  return "";
}

class Fuzz : public testing::TestWithParam<Target> {};

// Builds on each input that is accepted, or refused for a new reason.
TEST_P(Fuzz, ChangedInputsAreAcceptedOrRefused) {
  const Target& target = GetParam();
  log::set_level(log::Level::kError);
  std::vector<std::string> inputs;
  const fs::directory_iterator seed_files(fs::path("tests/fuzz/seeds") / target.name);
  for (const fs::path& file : std::set<fs::path>(begin(seed_files), end(seed_files))) {
    const bool is_accepted = outcome_of(target, inputs.emplace_back(test::read_file(file))).empty();
    if (file.filename().string().starts_with("refused")) {
      EXPECT_FALSE(is_accepted) << file;
    } else if (!is_accepted) {
      EXPECT_NO_THROW(target.run(inputs.back())) << file;
    }
  }
  const size_t seeds = inputs.size();
  ASSERT_GT(seeds, 0U);

  // Written before each run, since a crash leaves no chance.
  const fs::path last_input = fs::temp_directory_path() / fmt::format("moat-fuzz-{}-{}", target.name, getpid());
  std::ofstream record(last_input);
  Mutator mutator(setting("MOAT_FUZZ_SEED", 1));
  std::set<std::string> reasons;
  const int64_t runs = setting("MOAT_FUZZ_RUNS", kDefaultRuns);
  int64_t accepted = 0;
  for (int64_t run = 0; run < runs; ++run) {
    const std::string& parent = inputs[mutator.below(mutator.below(2) == 0 ? seeds : inputs.size())];
    const std::string input = mutator.mutate(parent, inputs[mutator.below(seeds)]);
    record.seekp(0) << input << std::flush;
    fs::resize_file(last_input, input.size());
    alarm(kHangSeconds);
    const std::string outcome = outcome_of(target, input);
    accepted += outcome.empty() ? 1 : 0;
    if (!outcome.empty() && !reasons.insert(outcome).second) continue;
    (inputs.size() < kMaxKeptInputs ? inputs.emplace_back() : inputs[seeds + mutator.below(inputs.size() - seeds)]) =
        input;
  }
  alarm(0);
  fs::remove(last_input);
  fmt::print("{}: {} runs, {} accepted, {} kinds of refusal\n", target.name, runs, accepted, reasons.size());
  EXPECT_GT(accepted, 0) << "no changed input got through the parser";
}

std::string name_of(const testing::TestParamInfo<Target>& info) { return std::string(info.param.name); }

INSTANTIATE_TEST_SUITE_P(Files, Fuzz, testing::ValuesIn(file_targets().begin(), file_targets().end()), name_of);
INSTANTIATE_TEST_SUITE_P(Text, Fuzz, testing::ValuesIn(text_targets().begin(), text_targets().end()), name_of);

}  // namespace
}  // namespace moat::fuzz
