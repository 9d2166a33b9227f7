#include "backend/cpu/backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/cpu_ops.h"
#include "base/error.h"
#include "ops/reference/host_device.h"
#include "ops/reference/host_limits.h"

namespace moat {
namespace {

constexpr int kMaxThreads = 1024;

cpu::Kernels choose_kernels(std::string_view name) {
  const std::vector<cpu::Kernels> supported = cpu::supported_kernels();
  require(!supported.empty(),
          "this processor has none of SSE4, AVX2, AVX-512 "
          "and NEON, which the CPU kernels need");
  if (const char* pinned = std::getenv("MOAT_CPU_INSTRUCTIONS"); name.empty() && pinned != nullptr) name = pinned;
  if (name.empty()) return supported.front();
  const auto found = std::ranges::find(supported, name, &cpu::Kernels::name);
  require(found != supported.end(),
          "this processor does not run '{}': set MOAT_CPU_INSTRUCTIONS to one "
          "of {}",
          name, fmt::join(cpu_instruction_sets(), ", "));
  return *found;
}

}  // namespace

std::vector<std::string_view> cpu_instruction_sets() {
  std::vector<std::string_view> names;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) names.push_back(kernels.name);
  return names;
}

Backend make_cpu_backend(int threads, std::string_view instruction_set) {
  require(threads >= 0 && threads <= kMaxThreads, "cannot run {} threads: give 1 to {}, or 0 for one on each processor",
          threads, kMaxThreads);
  if (threads == 0) threads = host_processors();
  const cpu::Kernels kernels = choose_kernels(instruction_set);
  const DeviceInfo info{.backend = "cpu",
                        .name = fmt::format("CPU ({}, {} thread{})", kernels.name, threads, threads == 1 ? "" : "s"),
                        .bytes_per_second = cpu::kThreadBytesPerSecond * std::sqrt(threads),
                        .flops_per_second = cpu::kThreadFlopsPerSecond * threads};
  return {std::make_unique<HostDevice>(info), std::make_unique<cpu::CpuOps>(kernels, threads)};
}

}  // namespace moat
