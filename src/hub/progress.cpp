#include "hub/progress.h"

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/units.h"

namespace moat::hub {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kBarCells = 10;
constexpr int64_t kLeastLoggedBytes = int64_t{8} << 20;
constexpr const char* kClearLine = "\r\033[K";

}  // namespace

Progress::Progress(std::string label, int64_t done_bytes, int64_t total_bytes, bool draws_bar)
    : label_(std::move(label)),
      first_bytes_(done_bytes),
      total_bytes_(std::max<int64_t>(total_bytes, 1)),
      draws_bar_(draws_bar),
      done_bytes_(done_bytes) {}

Progress::~Progress() {
  if (draws_bar_ && shown_ != start_) std::fputs(kClearLine, stderr);
}

void Progress::add(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  const int64_t cell_bytes = std::max<int64_t>(total_bytes_ / kBarCells, 1);
  const int64_t cells_before = done_bytes_ / cell_bytes;
  done_bytes_ = std::clamp<int64_t>(done_bytes_ + bytes, 0, total_bytes_);
  if (draws_bar_) {
    if (now - shown_ < 100ms) return;
    fmt::print(stderr, "{}{}", kClearLine, describe(now));
  } else {
    if (total_bytes_ < kLeastLoggedBytes || (done_bytes_ / cell_bytes <= cells_before && now - shown_ < 60s)) return;
    log::info("{}", describe(now));
  }
  shown_ = now;
}

std::string Progress::describe(Clock::time_point now) const {
  const double seconds = std::max(std::chrono::duration<double>(now - start_).count(), 1e-3);
  const double rate = std::max(static_cast<double>(done_bytes_ - first_bytes_) / seconds, 1.0);
  const auto left = static_cast<int64_t>(static_cast<double>(total_bytes_ - done_bytes_) / rate);
  const auto cells =
      static_cast<size_t>(kBarCells * (static_cast<double>(done_bytes_) / static_cast<double>(total_bytes_)));
  return fmt::format("{} [{:<{}}] {} of {}, {}/s, {}:{:02}:{:02} left", label_, std::string(cells, '#'), kBarCells,
                     format_bytes(done_bytes_), format_bytes(total_bytes_), format_bytes(static_cast<int64_t>(rate)),
                     left / 3600, left / 60 % 60, left % 60);
}

}  // namespace moat::hub
