#pragma once

#include "backend/gpu/cuda/expert_product.h"
#include "backend/gpu/cuda/mbarrier.h"

// What the two kinds of warp in expert_stream.h share.
namespace moat::gpu {

// A stage's inputs lie in panels: a row of 128 bytes for each token, with its vector v at v ^ (token % 8). Both
// ldmatrix and wgmma read that without bank conflicts.
inline constexpr int kPanelTiles = 2;
inline constexpr int kPanelRowVectors = kPanelTiles * kTileColumns / kVectorValues;
inline constexpr int kRingAlignment = 1024;

MOAT_HOST_DEVICE inline int offset_in_panel(int token, int vector) {
  return (token * kPanelRowVectors + (vector ^ token % 8)) * int{sizeof(uint4)};
}

// One group's product with consecutive strips, one for each warp.
struct alignas(16) StreamPass {
  int32_t group;  // kNone for the down matrix, whose passes nothing waits for
  int32_t first_place;
  int32_t count;  // zero ends the block's work
  int32_t first_strip;
};

template <int Tokens, int TokenStep, int Warps, int StageTiles, int ResidentBlocks, int kStageAlignment>
struct StreamTiling {
  static constexpr int kTokens = Tokens;
  static constexpr int kTokenStep = TokenStep;  // between the widths that have code of their own
  static constexpr int kWarps = Warps;          // that multiply
  static constexpr int kThreads = (Warps + 1) * kWarpSize;
  static constexpr int kStageTiles = StageTiles;
  static constexpr int kPanels = StageTiles / kPanelTiles;
  static constexpr int kResidentBlocks = ResidentBlocks;

  struct alignas(kStageAlignment) Stage {
    uint4 inputs[kPanels][Tokens][kPanelRowVectors];
    Mxfp4Tile weights[Warps][StageTiles];
    StreamPass pass;  // only in its first stage
    Mbarrier filled;
    Mbarrier emptied;
  };
};

struct StreamArgs {
  ExpertProduct gate_up;
  ExpertProduct down;
  ExpertQueue* queue = nullptr;
  int32_t* strips_done = nullptr;
  int32_t stages = 0;
  int32_t down_passes = 0;  // in an item of the queue
};

// The same value, which the compiler then keeps in a register instead of working it out again at each use.
__device__ __forceinline__ int kept(int value) { return shuffle(value, lane_index()); }

// A warp's place in the ring. It holds addresses, since from a pointer the compiler would find the block's shared
// memory anew in every stage.
template <typename Stage>
class RingCursor {
 public:
  __device__ RingCursor(Stage* ring, int stages)
      : first_(shuffle(shared_address(ring), 0)), end_(first_ + stages * uint32_t{sizeof(Stage)}), address_(first_) {}

  __device__ __forceinline__ Stage& stage() const { return *at<Stage>(0); }
  template <typename T>
  __device__ __forceinline__ T* at(int offset) const {
    return at_shared_address<T>(address_ + offset);
  }

  __device__ __forceinline__ void wait_until_filled() const { stage().filled.wait(lap_); }
  __device__ __forceinline__ void wait_until_emptied() const { stage().emptied.wait(lap_ - 1); }

  __device__ __forceinline__ void advance() {
    address_ += sizeof(Stage);
    if (address_ != end_) return;
    address_ = first_;
    ++lap_;
  }

 private:
  uint32_t first_;
  uint32_t end_;
  uint32_t address_;
  int lap_ = 0;
};

}  // namespace moat::gpu
