// Checks and times the GPU kernels at K3's shapes.
#include <algorithm>
#include <cstdio>

#include "backend/cpu/backend.h"
#include "backend/gpu/backend.h"
#include "base/error.h"
#include "kernels/blas_peer.h"
#include "kernels/ceilings.h"
#include "kernels/rows.h"
#include "ops/probe/timing.h"
#include "ops/probe/trial.h"

namespace moat::bench {
namespace {

constexpr std::string_view kUsage =
    "moat_kernel_bench [--mma | --portable] [--no-check] [--json] [--ceilings | FILTER...] runs the rows whose "
    "names hold a filter";

// The portable kernels would take many seconds over more.
constexpr double kMaxCheckedFlops = 2e12;
constexpr double kH200BytesPerSecond = 4.42e12;

struct Options {
  GpuKernels kernels = GpuKernels::kBest;
  bool checks = true;
  bool prints_json = false;
  bool has_rows = true;
  std::vector<std::string_view> filters;

  bool selects(std::string_view name) const {
    const auto matches = [&](std::string_view filter) { return name.find(filter) != std::string_view::npos; };
    return filters.empty() || std::ranges::any_of(filters, matches);
  }
};

Options parse_options(std::span<char*> words) {
  Options options;
  for (const std::string_view word : words) {
    if (word == "--mma") {
      options.kernels = GpuKernels::kMma;
    } else if (word == "--portable") {
      options.kernels = GpuKernels::kPortable;
    } else if (word == "--no-check") {
      options.checks = false;
    } else if (word == "--json") {
      options.prints_json = true;
    } else if (word == "--ceilings") {
      options.has_rows = false;
    } else {
      require(!word.starts_with('-'), "Unknown flag {}. {}", word, kUsage);
      options.filters.push_back(word);
    }
  }
  return options;
}

std::vector<BenchRow> select_rows(const Options& options) {
  std::vector<BenchRow> rows;
  if (!options.has_rows) return rows;
  for (const auto family : {linear_rows, experts_rows, kda_rows, mla_rows, sampling_rows, small_op_rows}) {
    for (BenchRow& row : family()) {
      if (options.selects(row.subject.name)) rows.push_back(std::move(row));
    }
  }
  require(!rows.empty(), "No row matches. {}", kUsage);
  return rows;
}

std::string take_kernel_names(Backend& backend) {
  std::string names;
  for (const KernelUse& use : backend.ops->take_kernel_uses()) {
    names += fmt::format("{}{}", names.empty() ? "" : " + ", use.kernel);
  }
  return names;
}

class Bench {
 public:
  explicit Bench(const Options& options)
      : checks_(options.checks), prints_json_(options.prints_json), tested_(make_gpu_backend(options.kernels)) {}

  void print_header() const {
    if (prints_json_) {
      fmt::print(R"({{"bytes_per_second": {}, "flops_per_second": {}, "upload_bytes_per_second": {}}}{})",
                 ceilings_.bytes_per_second, ceilings_.flops_per_second, ceilings_.upload_bytes_per_second, '\n');
      return;
    }
    fmt::print(
        "{}: reads {:.2f} TB/s, multiplies {:.0f} TFLOP/s, launches in {:.2f} us; a fake collective adds {:.2f} us\n",
        tested_.device->info().name, ceilings_.bytes_per_second / 1e12, ceilings_.flops_per_second / 1e12,
        ceilings_.launch_seconds * 1e6, ceilings_.collective_overrun_seconds * 1e6);
    fmt::print("{:>10} {:>10} {:>10} {:>10}  {:<9} {:<56} kernel\n", "time, us", "floor", "target", "cuBLASLt", "check",
               "op/shape");
  }

  // Returns whether no fault was found.
  bool run(const BenchRow& row) {
    const probe::Case& subject = row.subject;
    const bool checks = checks_ && (row.sample || subject.flops <= kMaxCheckedFlops);
    const probe::Fault fault = checks ? check(subject, row.sample.value_or(subject)) : std::nullopt;
    const double seconds = probe::seconds_per_run(subject, tested_);

    const double memory_seconds = subject.bytes / ceilings_.bytes_per_second;
    const double floor = std::max(memory_seconds, subject.flops / ceilings_.flops_per_second);
    // A target that memory bounds is eased on a card with slower memory, and never tightened.
    const double slowdown =
        floor == memory_seconds ? std::max(1.0, kH200BytesPerSecond / ceilings_.bytes_per_second) : 1;
    const double target = row.target_microseconds * slowdown;
    const double peer = row.has_blas_peer ? probe::seconds_per_run(subject, blas_) * 1e6 : 0;
    const std::string_view verdict = !checks ? "unchecked" : fault ? "WRONG" : row.sample ? "sample ok" : "ok";
    const std::string kernel = take_kernel_names(tested_);
    if (prints_json_) {
      fmt::print(R"({{"name": "{}", "us": {}, "floor_us": {}, "target_us": {}, "blas_us": {}, )"
                 R"("check": "{}", "kernel": "{}"}}{})",
                 subject.name, seconds * 1e6, floor * 1e6, target, peer, verdict, kernel, '\n');
    } else {
      const auto if_any = [](double value) { return value > 0 ? fmt::format("{:.2f}", value) : ""; };
      fmt::print("{:10.2f} {:10.2f} {:>10} {:>10}  {:<9} {:<56} {}\n", seconds * 1e6, floor * 1e6, if_any(target),
                 if_any(peer), verdict, subject.name, kernel);
    }
    if (fault) fmt::print(prints_json_ ? stderr : stdout, "  {}: {}\n", subject.name, *fault);
    std::fflush(stdout);
    return !fault;
  }

 private:
  // Against the portable kernels, which are quick, or against the CPU if they are the ones being timed.
  probe::Fault check(const probe::Case& subject, const probe::Case& sample) {
    probe::Trial trial(subject, tested_);
    take_kernel_names(tested_);
    trial.run();
    Backend& trusted = take_kernel_names(tested_).starts_with("portable") ? cpu_ : portable_;
    probe::Trial expected(sample, trusted);
    expected.run();
    return trial.compare_with(expected);
  }

  bool checks_;
  bool prints_json_;
  Ceilings ceilings_ = measure_ceilings();
  Backend tested_;
  Backend portable_ = make_gpu_backend(GpuKernels::kPortable);
  Backend blas_ = make_blas_peer();
  Backend cpu_ = make_cpu_backend(0);
};

}  // namespace
}  // namespace moat::bench

int main(int argc, char** argv) try {
  using namespace moat::bench;
  const Options options = parse_options({argv + 1, argv + argc});
  const std::vector<BenchRow> rows = select_rows(options);
  Bench bench(options);
  bench.print_header();
  bool is_right = true;
  for (const BenchRow& row : rows) is_right &= bench.run(row);
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
