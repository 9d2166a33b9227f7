#pragma once

#include "backend/gpu/cuda/expert_ring.h"

namespace moat::gpu {

// The warp that fills a block's ring, for expert_stream.h.
//
// The op's work is a queue of items, each a group with some of its strips: first those of all gate and up matrices,
// then those of the down matrices. Blocks take items by ticket, so they end together whatever their speeds. A down item
// waits for its group's activations. Their tickets were taken earlier, by blocks that are running, so the wait ends.
template <typename T>
class ExpertFetcher {
 public:
  using Stage = typename T::Stage;

  __device__ ExpertFetcher(const StreamArgs& args, const RingCursor<Stage>& at)
      : args_(args),
        at_(at),
        even_target_(kept(offset_in_panel(own_token(), own_vector()))),
        odd_target_(kept(offset_in_panel(own_token() + kTokensAtOnce, own_vector()))) {}

  __device__ __forceinline__ void run() {
    const int groups = load_early(args_.queue->groups);
    const int gate_up_tickets = groups * ceil_div(args_.gate_up.layout.strips, T::kWarps);
    for (;;) {
      int ticket = shuffle(lane_index() == 0 ? atomicAdd(&args_.queue->tickets_taken, 1) : 0, 0);
      const bool is_down = ticket >= gate_up_tickets;
      if (is_down) ticket -= gate_up_tickets;
      const ExpertProduct& product = is_down ? args_.down : args_.gate_up;
      const int item_strips = is_down ? args_.down_passes * T::kWarps : T::kWarps;
      const int items = ceil_div(product.layout.strips, item_strips);
      if (ticket / items >= groups) break;
      const int first_strip = ticket % items * item_strips;
      fetch_item(product, ticket / items, first_strip, min(first_strip + item_strips, product.layout.strips));
    }
    finish();
  }

 private:
  static constexpr int kTokensAtOnce = kWarpSize / kPanelRowVectors;
  static constexpr int kCopies = T::kTokens / kTokensAtOnce;

  __device__ static int own_token() { return lane_index() / kPanelRowVectors; }
  __device__ static int own_vector() { return lane_index() % kPanelRowVectors; }

  __device__ __forceinline__ void fetch_item(const ExpertProduct& product, int index, int first_strip, int end_strip) {
    const StripLayout layout = product.layout;
    ExpertGroup group = product.groups[index];
    const bool must_wait = product.is_down && !is_activated(index);
    // The shuffles tell the compiler that all lanes agree.
    group.expert = reinterpret_cast<const std::byte*>(shuffle(reinterpret_cast<uint64_t>(group.expert), 0));
    group.count = shuffle(group.count, 0);
    if (must_wait) {
      if (const int strip = first_strip + lane_index(); strip < end_strip) {
        prefetch_l2(layout.strip<Mxfp4Tile>(group.expert, strip), layout.strip_tiles * sizeof(Mxfp4Tile));
      }
      while (!is_activated(index)) pause_warp();
    }
    sync_warp();

    uint32_t sources[kCopies];  // in vectors
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int token = own_token() + i * kTokensAtOnce;
      sources[i] = token < group.count ? product.input_row(group.first + token) : 0;
    }
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      sources[i] = sources[i] * static_cast<uint32_t>(product.input.stride / kVectorValues) + own_vector();
    }

#pragma unroll 1
    for (int strip = first_strip; strip < end_strip; strip += T::kWarps) {
      const Mxfp4Tile* weights = layout.strip<Mxfp4Tile>(group.expert, strip);
#pragma unroll 1
      for (int tile = 0; tile < layout.strip_tiles; tile += T::kStageTiles, at_.advance()) {
        const int tiles = min(T::kStageTiles, layout.strip_tiles - tile);
        at_.wait_until_emptied();
        if (is_elected()) {
          if (tile == 0) at_.stage().pass = {product.is_down ? kNone : index, group.first, group.count, strip};
          copy_weights(weights + tile, layout.strip_tiles, min(T::kWarps, end_strip - strip), tiles);
        }
        copy_inputs(reinterpret_cast<const uint4*>(product.input.data + tile * kTileColumns), sources, group.count,
                    tiles);
      }
    }
  }

  __device__ __forceinline__ bool is_activated(int group) const {
    return acquire(args_.strips_done[group]) == args_.gate_up.layout.strips;
  }

  __device__ __forceinline__ void copy_weights(const Mxfp4Tile* first, int strip_tiles, int strips, int tiles) const {
    Stage& stage = at_.stage();
    const int bytes = tiles * sizeof(Mxfp4Tile);
    const auto copy = [&](int strip) {
      stream_bytes(stage.weights[strip], first + strip * strip_tiles, bytes, stage.filled);
    };
    stage.filled.arrive_expecting(strips * bytes);
    if (strips == T::kWarps) {
#pragma unroll
      for (int strip = 0; strip < T::kWarps; ++strip) copy(strip);
    } else {
#pragma unroll 1
      for (int strip = 0; strip < strips; ++strip) copy(strip);
    }
  }

  // The last tile of tokens is filled up with zeros, which take less power to multiply than what was there.
  __device__ __forceinline__ void copy_inputs(const uint4* input, const uint32_t (&sources)[kCopies], int tokens,
                                              int tiles) const {
    const int tokens_left = tokens - own_token();
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (i > 0 && i * kTokensAtOnce % T::kTokenStep == 0 && i * kTokensAtOnce >= tokens) break;
#pragma unroll
      for (int panel = 0; panel < T::kPanels; ++panel) {
        cp_async(at_.template at<uint4>(i % 2 == 0 ? even_target_ : odd_target_) +
                     (panel * T::kTokens + i / 2 * 8) * kPanelRowVectors,
                 input + sources[i] + panel * kPanelRowVectors,
                 i * kTokensAtOnce < tokens_left && (panel < T::kLeastPanels || panel * kPanelTiles < tiles));
      }
    }
    at_.stage().filled.arrive_after_cp_async();
  }

  __device__ __forceinline__ void finish() const {
    at_.wait_until_emptied();
    if (is_elected()) {
      at_.stage().pass = {};
      at_.stage().filled.arrive();
    }
    at_.stage().filled.arrive_after_cp_async();
    cp_async_commit();
    cp_async_wait<0>();
  }

  const StreamArgs& args_;
  RingCursor<Stage> at_;
  // Of a lane's copies. As an array, they send nvcc 13.0 into a loop.
  int even_target_;
  int odd_target_;
};

}  // namespace moat::gpu
