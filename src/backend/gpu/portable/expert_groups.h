#pragma once

#include "backend/gpu/gpu.h"
#include "ops/experts.h"

// The first and last steps of the routed experts, around whichever kernels take their products. A pair is one row with
// one of its experts, numbered row * chosen + choice, and its place is its index once pairs are sorted by expert.
// The order within an expert varies from run to run, which changes no result.
namespace moat::gpu {

// Pairs that share an expert. An expert with many has several groups.
struct alignas(16) ExpertGroup {
  const std::byte* expert;
  int32_t first;  // place
  int32_t count;  // zero past the last group
};

// For a kernel whose blocks share out the work as they go.
struct ExpertQueue {
  int32_t groups;
  int32_t tickets_taken;
};

// What the steps hand to one another, all in scratch memory.
struct ExpertWork {
  ExpertGroup* groups = nullptr;
  int32_t max_groups = 0;
  int32_t group_capacity = 0;  // pairs, a multiple of 8
  int32_t* places = nullptr;   // by pair, and kNone for one with no expert
  int32_t* rows = nullptr;     // by place, as are the rest
  Matrix<Bf16> activated;
  Matrix<Bf16> outputs;  // before the router's weights
  ExpertQueue* queue = nullptr;
  int32_t* strips_done = nullptr;  // by group, and zero at first
};

MOAT_HOST_DEVICE inline bool is_expert(const ExpertsArgs& args, int32_t id) {
  return id >= 0 && id < args.expert_count;
}

// `scratch` has the size that experts_scratch_bytes gives.
ExpertWork lay_out_expert_work(const ExpertsArgs& args, int32_t group_capacity, std::byte* scratch);

// Fills `groups`, `places` and `rows`, and starts the queue. The kernel that follows must wait before it allows the
// next, so that those after it can read them early. If it `prefetches`, the memory does not stand idle meanwhile: the
// first bytes of some chosen experts go to the L2 cache.
void group_pairs(const Gpu& gpu, const ExpertsArgs& args, const ExpertWork& work, bool prefetches = false);

// Adds each row's weighted outputs in the order of its choices. `outputs` is undefined afterwards.
void combine_pairs(const Gpu& gpu, const ExpertsArgs& args, const ExpertWork& work);

}  // namespace moat::gpu
