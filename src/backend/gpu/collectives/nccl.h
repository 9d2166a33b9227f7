#pragma once

#include <memory>

#include "backend/gpu/gpu.h"
#include "ops/transport.h"

namespace moat::gpu {

// NCCL, or AMD's RCCL, which has the same interface. It is opened at run time, and the few calls used are declared
// here, so that moat builds without either and runs on one GPU without either.
class NcclLibrary {
 public:
  // Throws an InputError if it is not installed.
  NcclLibrary();
  ~NcclLibrary();

  // As in "NCCL 2.28.3".
  std::string name() const;

 private:
  friend class NcclGroup;
  struct Api;
  std::unique_ptr<const Api> api_;
};

// Ranks joined by NCCL. Its calls are queued on the GPU's stream, or recorded if a graph is being captured.
class NcclGroup {
 public:
  // Every member makes one at the same point.
  NcclGroup(const NcclLibrary& library, const RankGroup& group, const Gpu& gpu);
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  // Waits until every graph that holds its calls has been destroyed.
  ~NcclGroup();

  const Gpu& gpu() const { return gpu_; }
  Shard shard() const { return shard_; }

  void all_reduce(Bf16* values, int64_t count);
  // Only this rank's share of the sum is made.
  void reduce_scatter(Bf16* shares, int64_t share_values);
  // `shares` has each rank's in turn, and this rank's is filled.
  void all_gather(std::byte* shares, int64_t share_bytes);
  void send(std::span<const std::byte> bytes, int32_t to);
  void receive(std::span<std::byte> bytes, int32_t from);

  // Stops its kernels. Only the end of the process may follow.
  void abort();

 private:
  void prepare_call() const;
  void check(int status, std::string_view action) const;

  const NcclLibrary::Api& api_;
  Gpu gpu_;
  Shard shard_;
  std::function<void()> check_ranks_;
  void* handle_ = nullptr;
};

}  // namespace moat::gpu
