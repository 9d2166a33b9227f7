#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "ops/reference/reference.h"

namespace moat::reference {

void fill_random(const FillRandomArgs& args) { fill_random_between(args, 0, args.count); }

void fill_random_between(const FillRandomArgs& args, int64_t first, int64_t end) {
  for (int64_t i = first; i < end; ++i) {
    const float value = args.low + (args.high - args.low) * random_uniform(args.seed, i);
    switch (args.type) {
      case FillType::kBf16:
        static_cast<Bf16*>(args.data)[i] = to_bf16(value);
        break;
      case FillType::kF32:
        static_cast<float*>(args.data)[i] = value;
        break;
      case FillType::kByte:
        static_cast<uint8_t*>(args.data)[i] = static_cast<uint8_t>(value);
        break;
    }
  }
}

void fake_collective(const FakeCollectiveArgs& args) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration<double>(args.seconds);
  for (int32_t row = 0; args.gathered && row < args.gathered.rows; ++row) {
    for (int32_t column = 0; column < args.gathered.cols; column += args.shard.cols) {
      std::memmove(&args.gathered.at(row, column), args.shard.row(row),
                   std::min(args.shard.cols, args.gathered.cols - column));
    }
  }
  // A sleep would overshoot a few microseconds many times over.
  while (Clock::now() < end) std::this_thread::yield();
}

}  // namespace moat::reference
