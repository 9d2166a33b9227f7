#include "engine/kernel_check.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "engine/model_cases.h"
#include "ops/probe/verdict.h"
#include "ops/twinned_ops.h"

namespace moat {
namespace {

// Ranks repeat some work, such as routing, and must round it alike.
std::vector<std::string> wrong_on_any_rank(const std::vector<std::string>& own, Cluster& cluster) {
  for (int32_t rank = 0; rank < cluster.size(); ++rank) {
    if (rank == cluster.rank()) continue;
    for (const std::string& op : own) {
      const auto bytes = std::as_bytes(std::span(op));
      cluster.send(rank, {bytes.begin(), bytes.end()});
    }
    cluster.send(rank, {});
  }
  std::set<std::string> all(own.begin(), own.end());
  for (int32_t rank = 0; rank < cluster.size(); ++rank) {
    if (rank == cluster.rank()) continue;
    for (Message op = cluster.receive(rank); !op.empty(); op = cluster.receive(rank)) {
      all.emplace(reinterpret_cast<const char*>(op.data()), op.size());
    }
  }
  return {all.begin(), all.end()};
}

}  // namespace

std::vector<std::string> find_wrong_kernels(const Deployment& deployment, const EngineOptions& options,
                                            Backend& backend) {
  if (dynamic_cast<TwinnedOps*>(backend.ops.get()) == nullptr) {
    require(!options.require_fast_kernels, "--require-fast-kernels needs a GPU, and cannot go with --kernels portable");
    return {};
  }
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::string> wrong;
  int32_t agreed = 0;
  for (const probe::Case& subject : start_up_cases(deployment, options.cache_type)) {
    const std::string_view family = TwinnedOps::family(probe::op_of(subject));
    if (std::ranges::count(wrong, family) > 0) continue;
    // A GPU's memory fault ends the process, and then this line names the kernel.
    log::debug("checking {}", subject.name);
    const probe::Verdict verdict = probe::judge_against_twin(subject, backend);
    for (const KernelUse& use : verdict.kernels) {
      require(!use.is_fallback || !options.require_fast_kernels,
              "--require-fast-kernels is set, and no fast kernel takes {}, which would run on {}", subject.name,
              use.kernel);
    }
    if (!verdict.fault) {
      agreed += verdict.worst_error ? 1 : 0;
      continue;
    }
    const std::string finding =
        fmt::format("the fast kernel for {} disagrees with its portable twin ({})", subject.name, *verdict.fault);
    require(!options.require_fast_kernels,
            "--require-fast-kernels is set, and {}; please report this with the output of `moat doctor`", finding);
    log::warning("WRONG KERNEL: {}; please report this with the output of `moat doctor`", finding);
    wrong.emplace_back(family);
  }
  log::info("fast kernels agree with their portable twins in {} of {} checks, which took {:.2f} s", agreed,
            agreed + wrong.size(), std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return wrong;
}

int32_t settle_kernels(const Deployment& deployment, const EngineOptions& options, Backend& backend, Cluster* cluster) {
  std::vector<std::string> ops = find_wrong_kernels(deployment, options, backend);
  if (cluster != nullptr) ops = wrong_on_any_rank(ops, *cluster);
  auto* twins = dynamic_cast<TwinnedOps*>(backend.ops.get());
  if (twins == nullptr) return 0;
  for (const std::string& op : ops) {
    log::warning("SLOW KERNEL: {} now runs on its portable kernel, which is many times slower", op);
    twins->replace(op);
  }
  if (ops.empty()) backend.ops = twins->release_fast();
  return static_cast<int32_t>(ops.size());
}

}  // namespace moat
