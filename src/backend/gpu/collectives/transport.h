#pragma once

#include "ops/transport.h"

// GPUs as the ranks of a cluster. These functions exist only in a build with a GPU back end.
namespace moat {

// Those that are visible; 0 without a driver.
int32_t count_gpus();

// The same for one GPU in every process, and different for every other in the world.
std::string unique_gpu_id(int32_t gpu_index);

// NCCL, and if `uses_peer_memory`, moat's own kernels for small matrices among the GPUs of one host. Throws an
// InputError if NCCL is not installed.
std::unique_ptr<Transport> make_gpu_transport(bool uses_peer_memory);

// NCCL refuses two ranks on one GPU unless it takes them for separate hosts. This sets the environment so that it does.
void allow_shared_gpus(int32_t rank);

}  // namespace moat
