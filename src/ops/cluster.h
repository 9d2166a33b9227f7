#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/communicator.h"
#include "ops/ops.h"

namespace moat {

// A rank's link to its twins in the pipeline stages before and after its own, in order on the device's stream. A send
// may hold the stream until the other side receives.
class StageLink {
 public:
  virtual ~StageLink() = default;
  virtual void send(std::span<const std::byte> bytes) = 0;
  virtual void receive(std::span<std::byte> bytes) = 0;
};

using Message = std::vector<std::byte>;

// The processes that serve one model together. One thread at a time may use it, and that thread may change. No wait
// spins for long, and once a rank has died or stalled, every call throws an InternalError that names it; so do the
// communicators and links that it made.
class Cluster {
 public:
  virtual ~Cluster() = default;

  virtual int32_t rank() const = 0;
  virtual int32_t size() const = 0;
  // How many ranks draw on this rank's device memory, itself included.
  virtual int32_t ranks_on_device() const = 0;
  // Likewise for its host's memory.
  virtual int32_t ranks_on_host() const = 0;

  // Between hosts' memories, in order for each pair of ranks. Sending never waits for the receiver.
  virtual void send(int32_t to, Message message) = 0;
  virtual std::optional<Message> try_receive(int32_t from) = 0;
  virtual Message receive(int32_t from) = 0;

  // Every rank calls these at the same point.
  // Ranks that give the same `group` are joined, in the order of their ranks. No matrix of theirs will be larger than
  // `max_bytes`.
  virtual std::unique_ptr<Communicator> make_communicator(int32_t group, int64_t max_bytes, Backend& backend) = 0;
  // Stage s is ranks [s * stage_ranks, (s + 1) * stage_ranks).
  virtual std::unique_ptr<StageLink> make_stage_link(int32_t stage_ranks, Backend& backend) = 0;

  // Call as each step is queued and as it ends: a rank whose oldest step takes too long has stalled.
  virtual void note_steps(int64_t queued, int64_t ended) = 0;
  // Gives steps as long as a CPU's get, whatever the device.
  virtual void allow_slow_steps() = 0;
  // Throws if a rank has failed. For a loop that waits on something else.
  virtual void check() = 0;
};

}  // namespace moat
