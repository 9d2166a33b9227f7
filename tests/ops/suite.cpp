#include "ops/suite.h"

#include <gtest/gtest.h>

#include "backend/cpu/backend.h"
#include "ops/probe/trial.h"
#include "ops/reference/backend.h"

namespace moat::test {
namespace {

class OpTest : public testing::Test {
 public:
  OpTest(SuiteTarget target, Scale scale, probe::Case subject)
      : target_(std::move(target)), scale_(scale), subject_(std::move(subject)) {}

 private:
  void TestBody() override {
    if (const auto reason = target_.why_skipped ? target_.why_skipped() : std::nullopt) GTEST_SKIP() << *reason;
    Backend tested = target_.make_backend();
    Backend trusted = scale_ == Scale::kFull ? make_cpu_backend(0) : make_reference_backend();
    const probe::Fault fault = probe::check(subject_, tested, trusted);
    if (!fault) return;
    std::string kernels;
    for (const KernelUse& use : tested.ops->take_kernel_uses()) kernels += " " + std::string(use.kernel);
    FAIL() << *fault << "\nkernels:" << kernels;
  }

  SuiteTarget target_;
  Scale scale_;
  probe::Case subject_;
};

}  // namespace

bool register_op_suite(const SuiteTarget& target) {
  for (const auto& [scale, prefix] :
       {std::pair(Scale::kTiny, "tiny/"), std::pair(Scale::kMedium, "medium/"), std::pair(Scale::kFull, "full/")}) {
    if (scale > target.largest) break;
    for (const auto family :
         {dense_cases, experts_cases, kda_cases, mla_cases, gqa_cases, sampling_cases, step_cases, rehearsal_cases}) {
      for (const probe::Case& subject : family(scale)) {
        testing::RegisterTest(target.name.c_str(), (prefix + subject.name).c_str(), nullptr, nullptr, __FILE__,
                              __LINE__,
                              [target, scale = scale, subject] { return new OpTest(target, scale, subject); });
      }
    }
  }
  return true;
}

}  // namespace moat::test
