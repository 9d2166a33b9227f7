#pragma once

#include "backend/gpu/collectives/nccl.h"

// `group` must outlive each result. Both connect the ranks now, so that no step waits for that or needs memory for it.
namespace moat::gpu {

std::unique_ptr<Communicator> make_nccl_communicator(NcclGroup& group, int64_t max_bytes, Device& device);

// `group` has one rank of each stage.
std::unique_ptr<StageLink> make_nccl_stage_link(NcclGroup& group, Device& device);

}  // namespace moat::gpu
