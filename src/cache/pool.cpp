#include "cache/pool.h"

#include <numeric>

namespace moat {

// Low ids go first, so that a lightly used pool touches little memory.
Pool::Pool(int32_t size) : holders_(size), free_(size) { std::iota(free_.rbegin(), free_.rend(), 0); }

Lease Pool::take() {
  if (free_.empty()) return {};
  const int32_t id = free_.back();
  free_.pop_back();
  return {*this, id};
}

}  // namespace moat
