#include "sched/prefill_budget.h"

#include <algorithm>

namespace moat {
namespace {

// With nobody decoding, a step need only end soon enough for a new request to join.
constexpr double kUndisturbedFactor = 4;
// A chunk that starts on a page boundary is never cut for a snapshot. From this size, that is worth the rows lost.
constexpr int32_t kMinAlignedRows = 8 * kPageTokens;

}  // namespace

std::vector<Chunk> PrefillBudget::share(const Runs& running, StepLoad& load) {
  Runs queue;
  for (const auto& run : running) {
    if (run->prefill_rows_left() > 0) queue.push_back(run);
  }
  if (queue.empty()) return {};
  // Steps take turns to favour the oldest, so that none starves, and the shortest, so that none waits on a long one.
  if (shortest_first_) {
    std::ranges::sort(queue, {},
                      [](const auto& run) { return std::pair(run->prefill_rows_left(), run->job().arrival); });
  }
  shortest_first_ = !shortest_first_;

  // On a slow device, reading the weights takes longer than the stall allowed, and would be most of each step.
  const double stall_seconds = std::max(config_.max_stall_seconds, costs_.overhead_seconds());
  const double max_seconds =
      costs_.estimate(load).seconds + stall_seconds * (load.sequences > 0 ? 1 : kUndisturbedFactor);

  std::vector<Chunk> chunks;
  for (const auto& run : queue) {
    const int32_t context = run->planned_length();
    const int32_t most = std::min(run->prefill_rows_left(), config_.max_prefill_rows - load.prefill_rows);
    int32_t rows = affordable_rows(load, context, most, max_seconds);
    if (chunks.empty()) rows = std::max(rows, std::min(most, kPageTokens));
    const bool is_spent = rows < run->prefill_rows_left();
    if (is_spent && config_.max_prefill_rows >= kMinAlignedRows) rows -= (context + rows) % kPageTokens;
    if (rows > 0) {
      chunks.push_back({run, run->chunk_rows(rows)});
      load = load.with_chunk(context, chunks.back().rows);
    }
    if (is_spent) break;
  }
  std::ranges::sort(chunks, {}, &Chunk::rows);
  return chunks;
}

int32_t PrefillBudget::affordable_rows(const StepLoad& load, int32_t context, int32_t most, double max_seconds) const {
  const auto fits = [&](int32_t rows) {
    return costs_.estimate(load.with_chunk(context, rows)).seconds <= max_seconds;
  };
  if (fits(most)) return most;
  int32_t low = 0;
  for (int32_t high = most; high - low > 1;) {
    const int32_t middle = low + (high - low) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace moat
