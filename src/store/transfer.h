#pragma once

#include <array>
#include <vector>

#include "base/types.h"
#include "store/sha256.h"

// What passes between the scheduler, which keeps the books of every tier, and each rank's store, which moves the bytes.
namespace moat {

enum class Route : int32_t { kDeviceToRam, kRamToDevice, kRamToDisk, kDiskToRam, kEraseDisk };

// Copies the last pages of a prefix, and then perhaps the recurrent state after them. Ids are those of each tier's
// pool.
struct Transfer {
  int64_t id = 0;
  Route route = Route::kDeviceToRam;
  std::vector<int32_t> source_pages;
  std::vector<int32_t> target_pages;
  int32_t source_state = kNone;
  int32_t target_state = kNone;
  // The disk labels its entries with the whole prefix. Other routes need neither.
  Digest salt = {};
  std::vector<TokenId> tokens;
  // In a cluster, the steps whose results rank 0 had. A rank that lags must end them first.
  int64_t after_steps = 0;

  int32_t parts() const { return static_cast<int32_t>(source_pages.size()) + (source_state == kNone ? 0 : 1); }
};

struct TransferResult {
  int64_t id = 0;
  int32_t parts = 0;  // those before the first that failed
};

// What an earlier run left on disk.
struct StoredPrefixes {
  struct Page {
    int32_t id = 0;
    int32_t parent = kNone;  // an earlier place in `pages`
    Digest salt = {};        // if it has no parent
    std::array<TokenId, kPageTokens> tokens = {};
    int64_t written_at = 0;
  };
  struct State {
    int32_t id = 0;
    int32_t page = 0;  // a place in `pages`
  };

  std::vector<Page> pages;
  std::vector<State> states;  // oldest first
};

}  // namespace moat
