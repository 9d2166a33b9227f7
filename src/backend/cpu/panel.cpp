#include "backend/cpu/panel.h"

namespace moat::cpu {

void fill_panels(ThreadPool& pool, std::span<const PanelJob> jobs) {
  const int32_t cols = jobs.front().panel.cols;
  const int32_t parts = ceil_div(cols, kPanelPartColumns);
  Work work;
  for (const PanelJob& job : jobs) work.bytes += 6.0 * job.panel.rows * cols;
  pool.for_each(static_cast<int32_t>(jobs.size()) * parts, work, [&](int32_t task) {
    const PanelJob& job = jobs[task / parts];
    const int32_t first = task % parts * kPanelPartColumns;
    job.format->fill(job.rows, first, std::min(first + kPanelPartColumns, cols), job.panel);
  });
}

int32_t most_panel_rows(const PanelFormat& format, int32_t cols) {
  constexpr int32_t kFewestRows = 18;  // below which reading the weights again costs more than missing the cache
  const int64_t rows = format.cache_bytes / format.bytes(format.tile_rows, cols) * format.tile_rows;
  return static_cast<int32_t>(std::clamp<int64_t>(rows, round_up(kFewestRows, format.tile_rows), kMaxPanelRows));
}

}  // namespace moat::cpu
