#pragma once

#include <functional>
#include <string>

#include "ops/cluster.h"

namespace moat {

// Ranks that are about to be joined, as one of them sees it.
struct RankGroup {
  Shard shard;
  bool is_on_one_host = true;
  // Every member calls it, and gets each member's message in order.
  std::function<std::vector<Message>(Message)> exchange;
  // Throws if a rank has failed.
  std::function<void()> check;
};

struct Collectives {
  std::unique_ptr<Communicator> communicator;
  std::string transport;  // for people, as in "NCCL 2.28.3"
};

// How a kind of GPU moves data between ranks. It outlives what it makes, and any graph that holds their work.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Collectives make_collectives(const RankGroup& group, int64_t max_bytes, Device& device) = 0;
  // `twins` has one rank of each stage, in order.
  virtual std::unique_ptr<StageLink> make_stage_link(const RankGroup& twins, Device& device) = 0;
  // Ends the work that waits for other ranks. Any thread may call it, just before the process exits.
  virtual void abort() = 0;
};

}  // namespace moat
