#include "cluster/timing.h"

#include <algorithm>
#include <ostream>

#include "base/error.h"
#include "base/units.h"

namespace moat::cluster {
namespace {

// K3's hidden width, at the rows of one user's decode and verify steps, a busy decode step and a short prefill.
constexpr int32_t kWidth = 7168;
constexpr int32_t kRows[] = {1, 8, 128, 512};
constexpr int32_t kMostCalls = 32;
constexpr int32_t kTrials = 3;

class Bench {
 public:
  Bench(Communicator& ranks, Device& device, int32_t rows)
      : ranks_(ranks),
        device_(device),
        buffer_(device.allocate(int64_t{rows} * kWidth * int64_t{sizeof(Bf16)})),
        values_(dense_matrix(buffer_.data<Bf16>(), rows, kWidth - kWidth % ranks.shard().count)) {}

  int64_t bytes() const { return buffer_.bytes(); }
  void reduce() { ranks_.all_reduce(values_); }
  void gather() { ranks_.all_gather(values_); }

  // Terms are 0 or 1, so that every order of adding them is exact.
  bool is_right() {
    const Shard shard = ranks_.shard();
    const auto term = [](int32_t rank, int64_t index) { return static_cast<float>((index / 3 + rank) % 5 == 0); };
    const auto total = [&](int64_t index) {
      float sum = 0;
      for (int32_t rank = 0; rank < shard.count; ++rank) sum += term(rank, index);
      return sum;
    };
    const auto own = [&](int64_t index) { return term(shard.rank, index); };
    const auto owners = [&](int64_t index) {
      return term(static_cast<int32_t>(index % values_.cols * shard.count / values_.cols), index);
    };
    const bool sums = turns(&Bench::reduce, own, total);
    return turns(&Bench::gather, own, owners) && sums;
  }

  // The best of a few trials, each of many calls, from a graph where the device has them.
  double seconds_per_call(void (Bench::*call)()) {
    const int32_t calls = std::clamp(kMostCalls * 8 / values_.rows, 1, kMostCalls);
    const auto work = [&] {
      for (int32_t i = 0; i < calls; ++i) (this->*call)();
    };
    device_.fill(buffer_.data(), buffer_.bytes(), std::byte{0});
    const std::unique_ptr<Graph> graph = device_.capture(work);
    const std::unique_ptr<Event> start = device_.make_event();
    const std::unique_ptr<Event> end = device_.make_event();
    std::vector<double> seconds;
    for (int32_t trial = 0; trial < kTrials; ++trial) {
      (this->*call)();  // brings the ranks into step
      start->record();
      graph ? graph->replay() : work();
      end->record();
      end->wait();
      seconds.push_back(end->seconds_since(*start) / calls);
    }
    return std::ranges::min(seconds);
  }

 private:
  bool turns(void (Bench::*call)(), const auto& before, const auto& after) {
    const Buffer host = device_.allocate_host(buffer_.bytes());
    const std::span values(host.data<Bf16>(), size_t{1} * values_.rows * values_.cols);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = to_bf16(before(i));
    device_.upload(values_.data, std::as_bytes(values));
    (this->*call)();
    device_.download(std::as_writable_bytes(values), values_.data);
    device_.synchronize();
    int64_t index = 0;
    return std::ranges::all_of(values, [&](Bf16 value) { return to_float(value) == after(index++); });
  }

  Communicator& ranks_;
  Device& device_;
  Buffer buffer_;
  Matrix<Bf16> values_;
};

bool time_group(MpiCluster& cluster, Backend& backend, int32_t group, std::string_view where, std::ostream& out) {
  const Collectives made =
      cluster.make_collectives(group, int64_t{std::ranges::max(kRows)} * kWidth * int64_t{sizeof(Bf16)}, backend);
  const int32_t count = made.communicator->shard().count;
  if (count == 1) return true;
  const auto print = [&](const std::string& text) {
    if (cluster.rank() == 0) out << text << std::flush;
  };
  print(fmt::format("Collectives among {} ranks {}, through {}\n{:<6}{:>10}{:>16}{:>16}\n", count, where,
                    made.transport, "", "size", "all-reduce", "all-gather"));
  bool are_right = true;
  for (const int32_t rows : kRows) {
    Bench bench(*made.communicator, *backend.device, rows);
    const bool is_right = bench.is_right();
    const double reduce_seconds = bench.seconds_per_call(&Bench::reduce);
    const double gather_seconds = bench.seconds_per_call(&Bench::gather);
    print(fmt::format("{:<6}{:>10}{:>13.1f} us{:>13.1f} us\n", is_right ? "ok" : "WRONG", format_bytes(bench.bytes()),
                      1e6 * reduce_seconds, 1e6 * gather_seconds));
    are_right = are_right && is_right;
  }
  print("\n");
  return are_right;
}

}  // namespace

bool time_collectives(MpiCluster& cluster, Backend& backend, std::ostream& out) {
  const std::vector<int32_t> local = cluster.roster().on_host_of(cluster.rank());
  const bool is_right = time_group(cluster, backend, local.front(), "within a host", out);
  return (std::ssize(local) == cluster.size() || time_group(cluster, backend, 0, "across hosts", out)) && is_right;
}

}  // namespace moat::cluster
