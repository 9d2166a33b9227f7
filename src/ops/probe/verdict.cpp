#include "ops/probe/verdict.h"

#include "base/error.h"
#include "ops/probe/trial.h"
#include "ops/twinned_ops.h"

namespace moat::probe {
namespace {

// Good kernels are each within the case's bound of the true result, and so within twice that of one another. This is
// twice as much again, and a value from the wrong place is still off by many times more.
constexpr float kTwinSlack = 4;

bool are_portable(const std::vector<KernelUse>& uses) {
  return !uses.empty() &&
         std::ranges::all_of(uses, [](const KernelUse& use) { return use.kernel.starts_with("portable"); });
}

}  // namespace

std::string_view op_of(const Case& subject) { return std::string_view(subject.name).substr(0, subject.name.find('/')); }

Verdict judge(const Case& subject, Backend& tested, Backend& trusted) {
  Trial actual(subject, tested);
  tested.ops->take_kernel_uses();  // the set-up's
  actual.run();
  Trial expected(subject, trusted);
  expected.run();
  Verdict verdict{tested.ops->take_kernel_uses(), actual.compare_with(expected)};
  verdict.worst_error = actual.worst_error();
  return verdict;
}

Verdict judge_against_twin(const Case& subject, Backend& backend) {
  auto& twins = dynamic_cast<TwinnedOps&>(*backend.ops);
  std::optional<Trial> actual;
  try {
    actual.emplace(subject, backend);
    twins.take_kernel_uses();
    actual->run();
    backend.device->synchronize();
  } catch (const InternalError& error) {
    return {twins.take_kernel_uses(), error.what()};
  }
  Verdict verdict{twins.take_kernel_uses()};
  if (twins.is_replaced(op_of(subject)) || are_portable(verdict.kernels)) return verdict;

  twins.replace(op_of(subject));
  Trial expected(subject, backend);
  expected.run();
  twins.restore(op_of(subject));
  twins.take_kernel_uses();

  verdict.fault = actual->compare_with(expected, kTwinSlack);
  verdict.worst_error = kTwinSlack * actual->worst_error();
  return verdict;
}

}  // namespace moat::probe
