// moat_cpu_bench [THREADS [FILTER]] times the CPU kernels, beside the rate at which the same threads read memory. The
// filter `read` gives that rate alone.
#include <fmt/core.h>
#include <unistd.h>

#include <chrono>

#include "backend/cpu/backend.h"
#include "backend/cpu/thread_pool.h"
#include "ops/probe/experts.h"
#include "ops/probe/gqa.h"
#include "ops/probe/kda.h"
#include "ops/probe/mla.h"
#include "ops/probe/sampling.h"
#include "ops/probe/trial.h"
#include "ops/reference/host_limits.h"

namespace moat::bench {
namespace {

using namespace probe;

constexpr int64_t kPartBytes = 4 * kMiB;
constexpr double kMaxCopies = 512;
constexpr double kSecondsPerRow = 0.4;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Goes round the copies, and gives the first decile of the times, which other processes hardly move.
double seconds_per_call(int copies, double total_seconds, const std::function<void(int copy)>& call) {
  std::vector<double> times;
  double total = 0;
  while (total < total_seconds) {
    const auto start = std::chrono::steady_clock::now();
    call(static_cast<int>(times.size()) % copies);
    times.push_back(seconds_since(start));
    total += times.back();
  }
  std::ranges::sort(times);
  return times[times.size() / 10];
}

int64_t uncached_bytes() { return std::max<int64_t>(512 * kMiB, 4 * sysconf(_SC_LEVEL3_CACHE_SIZE)); }

// One word brings its whole cache line, so no instruction set could read faster.
template <int kStreams>
void read_part(const std::byte* part) {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kStreamBytes = kPartBytes / kStreams - kLineBytes;  // so that streams are in different cache sets
  for (int64_t offset = 0; offset < kStreamBytes; offset += kLineBytes) {
#pragma GCC unroll 8
    for (int stream = 0; stream < kStreams; ++stream) {
      [[maybe_unused]] const std::byte value =
          *static_cast<const volatile std::byte*>(part + stream * kStreamBytes + offset);
    }
  }
}

class ReadMeter {
 public:
  ReadMeter(Device& device, int threads)
      : memory_(device.allocate(round_up(uncached_bytes(), kPartBytes))), pool_(threads) {
    device.fill(memory_.data(), memory_.bytes(), std::byte{1});
  }

  // With whichever number of streams to a thread suits this processor's prefetchers best.
  double peak_bytes_per_second() {
    double least = INFINITY;
    for (const Read read : {read_part<1>, read_part<4>, read_part<8>}) {
      const double seconds = seconds_per_call(1, kSecondsPerRow / 6, [&](int /*copy*/) { read_all(read); });
      if (seconds < least) best_ = read;
      least = std::min(least, seconds);
    }
    return static_cast<double>(memory_.bytes()) / least;
  }

  // The mean over a second, which is what compares with a model's mean step.
  double sustained_bytes_per_second() {
    peak_bytes_per_second();
    const auto start = std::chrono::steady_clock::now();
    double bytes = 0;
    for (; seconds_since(start) < 1; bytes += static_cast<double>(memory_.bytes())) read_all(best_);
    return bytes / seconds_since(start);
  }

 private:
  using Read = void (*)(const std::byte* part);

  void read_all(Read read) {
    pool_.for_each(static_cast<int32_t>(memory_.bytes() / kPartBytes), {.bytes = kPartBytes},
                   [&](int32_t part) { read(memory_.data() + part * kPartBytes); });
  }

  Buffer memory_;
  cpu::ThreadPool pool_;
  Read best_ = nullptr;
};

// A TP8 rank of K3, its whole experts, and a dense model of 135M parameters.
std::vector<Case> all_rows() {
  constexpr int32_t kVocabulary = 163840;
  constexpr ExpertShape kWholeExpert{ExpertFormat::kMxfp4, 3584, 3072};
  std::vector<Case> rows;
  for (const int32_t count : {1, 4, 16, 512}) {
    rows.push_back(linear_case({count, 7168, 1536}));
    rows.push_back(linear_case({count, 576, 3072}));
    rows.push_back(linear_case({count, 1536, 576}));
    rows.push_back(experts_case({count, 64, 16, {ExpertFormat::kMxfp4, 3584, 384}}));
  }
  for (const int32_t count : {1, 4, 16, 96}) {
    rows.push_back(experts_case({.rows = count, .experts = 8, .chosen = 8, .expert = kWholeExpert, .distinct = 1}));
  }
  rows.insert(
      rows.end(),
      {kda_step_case({12, uniform_batch(1, 1000)}), kda_prefill_case({12, uniform_batch(1, 0, 512)}),
       mla_absorb_case(1, 12), mla_attend_case(uniform_batch(1, 8191), 12),
       mla_attend_case(uniform_batch(1, 8191), 12, CacheType::kE4m3),
       mla_attend_slice_case({.heads = 12, .rows = 1024}), gqa_store_case({9, 3, 64, uniform_batch(1, 0, 512)}, false),
       gqa_attend_case({9, 3, 64, uniform_batch(16, 511)}), gqa_attend_case({9, 3, 64, uniform_batch(1, 0, 512)}),
       glu_case(512, 1536, kSilu), residual_case({512, 576}), residual_case({1, 7168, 7}), route_case({1, 896, 16}),
       adjust_logits_case({1, kVocabulary}), find_cutoffs_case({1, kVocabulary, {{.top_k = 50, .top_p = 0.9F}}}),
       find_cutoffs_case({1, kVocabulary, {{.top_p = 0.95F}}}), draw_case({1, kVocabulary, {{}}}, false),
       score_case({1, kVocabulary})});
  return rows;
}

void run(int threads, std::string_view filter) {
  Backend backend = make_cpu_backend(threads);
  ReadMeter meter(*backend.device, threads);
  fmt::print("{} reads {:.1f} GB/s\n", backend.device->info().name, meter.sustained_bytes_per_second() / 1e9);
  if (filter == "read") return;
  fmt::print("{:>12} {:>8} {:>8} {:>8}  op/shape\n", "time, us", "GB/s", "of read", "GFLOP/s");
  for (const Case& subject : all_rows()) {
    if (subject.name.find(filter) == std::string::npos) continue;
    // Only work that memory bounds needs copies enough to miss the caches.
    const bool streams = subject.flops > 0 && subject.flops < 100 * subject.bytes;
    const int copies =
        streams
            ? static_cast<int>(std::min(std::ceil(static_cast<double>(uncached_bytes()) / subject.bytes), kMaxCopies))
            : 1;
    Trial trial(subject, backend, copies);
    const double seconds = seconds_per_call(copies, kSecondsPerRow, [&](int copy) { trial.run(copy); });
    // Measured again for each row, since it drifts on a shared machine.
    const double read_rate = meter.peak_bytes_per_second();
    fmt::print("{:12.1f} {:8.1f} {:7.0f}% {:8.1f}  {}\n", seconds * 1e6, subject.bytes / seconds / 1e9,
               100 * subject.bytes / seconds / read_rate, subject.flops / seconds / 1e9, subject.name);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace moat::bench

int main(int argc, char** argv) try {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 0;
  moat::bench::run(threads == 0 ? moat::host_processors() : threads, argc > 2 ? argv[2] : "");
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\nUsage: moat_cpu_bench [THREADS [FILTER]]\n", error.what());
  return 2;
}
