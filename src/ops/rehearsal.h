#pragma once

#include "base/matrix.h"
#include "base/random.h"

// Stand-ins for the weights and the other ranks that a rehearsal lacks.
namespace moat {

enum class FillType : int32_t { kBf16, kF32, kByte };

// Value i is low + (high - low) * random_uniform(seed, i), which bytes round down.
struct FillRandomArgs {
  void* data = nullptr;
  int64_t count = 0;
  FillType type = FillType::kBf16;
  float low = 0;
  float high = 0;
  uint64_t seed = 0;
};

// Fills each row of `gathered`, if there is one, with copies of that row of `shard`, the last perhaps cut short, and
// holds the stream until `seconds` have passed since all earlier work ended. Rows are aligned to 16 bytes, in width
// too.
struct FakeCollectiveArgs {
  Matrix<const std::byte> shard;
  Matrix<std::byte> gathered;
  double seconds = 0;
};

}  // namespace moat
