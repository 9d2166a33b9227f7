#pragma once

#include "engine/options.h"
#include "model/placement.h"
#include "ops/cluster.h"

namespace moat {

// The best published times on 8 x H200, joined by straight lines.
double all_reduce_seconds(int64_t bytes);
// Assumed: the same latency, and half of the rest. `bytes` is the gathered size.
double all_gather_seconds(int64_t bytes);
// What is added when these bytes must leave a node: an assumed latency, and the link's rate.
double node_link_seconds(double bytes, const RehearsalOptions& options);

// Stands in for the other ranks: no sum is taken, gathers repeat the local shard, and each collective holds the stream
// for as long as a real one would.
class RehearsedRanks final : public Communicator {
 public:
  RehearsedRanks(Shard shard, const RehearsalOptions& options, Ops& ops)
      : shard_(shard), options_(options), ops_(&ops) {}

  Shard shard() const override { return shard_; }
  void all_reduce(Matrix<Bf16> values) override;
  void sum_own_rows(Matrix<Bf16> values) override;
  void gather_rows(Matrix<Bf16> values) override;

 private:
  void gather_bytes(Matrix<std::byte> values) override;
  // Of a gather or a scatter.
  double half_seconds(int64_t bytes) const { return all_gather_seconds(bytes) + crossing_seconds(bytes, 1); }
  // Each node sends the other nodes' share of the bytes, so many times.
  double crossing_seconds(int64_t bytes, int32_t times) const;

  Shard shard_;
  RehearsalOptions options_;
  Ops* ops_;
};

// Stands in for the other stages: what arrives is random, and each transfer holds the stream on both sides.
class RehearsedStages final : public StageLink {
 public:
  RehearsedStages(const Placement& placement, const RehearsalOptions& options, Ops& ops)
      : placement_(placement), options_(options), ops_(&ops) {}

  void send(std::span<const std::byte> bytes) override { hold(std::ssize(bytes), placement_.stage.rank + 1); }
  void receive(std::span<std::byte> bytes) override;

 private:
  void hold(int64_t bytes, int32_t receiving_stage);

  Placement placement_;
  RehearsalOptions options_;
  Ops* ops_;
};

}  // namespace moat
