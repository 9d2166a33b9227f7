#pragma once

#include "backend/gpu/collectives/peer_kernels.h"
#include "ops/transport.h"

namespace moat::gpu {

// One rank's memory for the peer kernels, ready for their first call once the device has been synchronised.
struct PeerMemory {
  PeerMemory(Device& device, int32_t ranks);

  Buffer inbox;
  Buffer turns;
};

// Every member calls it. Small matrices then take the peer kernels, if every rank can map the others' memory and a
// trial gives the same bits as `plain`. Otherwise it logs why not, and returns `plain`.
Collectives add_peer_kernels(Collectives plain, const RankGroup& group, int64_t max_bytes, const Gpu& gpu,
                             Device& device);

}  // namespace moat::gpu
