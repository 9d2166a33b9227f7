#pragma once

#include "ops/communicator.h"
#include "ops/ops.h"

namespace moat {

// The best published times on 8 x H200, joined by straight lines.
double all_reduce_seconds(int64_t bytes);
// Assumed: the same latency, and half of the rest. `bytes` is the gathered size.
double all_gather_seconds(int64_t bytes);

// Stands in for the other ranks: no sum is taken, gathers repeat the local shard, and each collective holds the stream
// for as long as a real one would.
class RehearsedRanks final : public Communicator {
 public:
  RehearsedRanks(Shard shard, Ops& ops) : shard_(shard), ops_(&ops) {}

  Shard shard() const override { return shard_; }
  void all_reduce(Matrix<Bf16> values) override;

 private:
  void gather_bytes(Matrix<std::byte> values) override;

  Shard shard_;
  Ops* ops_;
};

}  // namespace moat
