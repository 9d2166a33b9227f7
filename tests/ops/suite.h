#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/probe/case.h"

// One suite for every back end. Tests are named BACKEND.SCALE/op/shape, so that a filter such as '*/mla_*' picks a
// family.
namespace moat::test {

enum class Scale {
  kTiny,    // quick even on an emulator
  kMedium,  // many tiles and threads, and still quick for the reference
  kFull,    // real models' sizes, checked against the CPU back end
};

struct SuiteTarget {
  std::string name;
  Scale largest = Scale::kTiny;
  std::function<Backend()> make_backend;
  std::function<std::optional<std::string>()> why_skipped;  // optional
};

// A test binary links moat_op_suite and calls this before main: const bool kRegistered = register_op_suite({...});
bool register_op_suite(const SuiteTarget& target);

// Each gives the cases of just that scale.
std::vector<probe::Case> dense_cases(Scale scale);
std::vector<probe::Case> experts_cases(Scale scale);
std::vector<probe::Case> kda_cases(Scale scale);
std::vector<probe::Case> mla_cases(Scale scale);
std::vector<probe::Case> gqa_cases(Scale scale);
std::vector<probe::Case> sampling_cases(Scale scale);
std::vector<probe::Case> step_cases(Scale scale);
std::vector<probe::Case> rehearsal_cases(Scale scale);

}  // namespace moat::test
