#include "ops/probe/rehearsal.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {

Case fill_random_case(FillType type, int32_t count) {
  // The range's width is a power of two, so a fused multiply-add gives the same bits.
  const auto set_up = [=](Fixture& fixture) -> Run {
    FillRandomArgs args{.count = count, .type = type, .low = -1.5F, .high = 0.5F, .seed = 0x123456789abcdef};
    if (type == FillType::kBf16) args.data = fixture.output("values", 1, count).data;
    if (type == FillType::kF32) args.data = fixture.output<float>("values", 1, count).data;
    if (type == FillType::kByte) {
      args.data = fixture.output<std::byte>("values", 1, count).data;
      args.low = 0;
      args.high = 256;
    }
    return [args](Ops& ops) { ops.fill_random(args); };
  };
  constexpr const char* kNames[] = {"bf16", "f32", "bytes"};
  constexpr double kBytes[] = {2, 4, 1};
  const auto index = static_cast<size_t>(type);
  return {
      .name = fmt::format("fill_random/{}_{}", count, kNames[index]), .bytes = kBytes[index] * count, .set_up = set_up};
}

Case fake_collective_case(int32_t rows, int32_t shard_bytes, int32_t ranks, bool in_place) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Matrix<std::byte> gathered = fixture.output<std::byte>("gathered", rows, ranks * shard_bytes);
    const Matrix<std::byte> shard =
        in_place ? gathered.column_range(0, shard_bytes) : fixture.blank<std::byte>(rows, shard_bytes);
    fixture.randomize(shard, {0, 255});
    return [=](Ops& ops) { ops.fake_collective({shard, gathered, 1e-6}); };
  };
  return {.name = fmt::format("fake_collective/{}x{}x{}{}", rows, ranks, shard_bytes, in_place ? "_in_place" : ""),
          .bytes = (ranks + 1.0) * rows * shard_bytes,
          .set_up = set_up};
}

}  // namespace moat::probe
