// Attention over a paged cache, shared among blocks as attention_split.h says. A wave has 16 of an item's stacked
// queries, so 12 or 6 heads need no padding in memory, and the rows of a verify step read the cache together. All waves
// fetch, half a page at a time and three tiles ahead; by the instructions' cycle counts, one that multiplies can keep
// up with a compute unit's share of the memory's bandwidth.
#include <algorithm>

#include "backend/gpu/gfx950/flash.h"
#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/portable/attention_split.h"
#include "backend/gpu/portable/mla_cache.h"

namespace moat::gpu {
namespace gfx950 {
namespace {

constexpr int kWaves = 4;
constexpr int kThreads = kWaves * kWarpSize;
constexpr int kItemQueries = kWaves * kTile;
constexpr int kKeys = kWaves * kCopyRows;
constexpr int kStartTiles = 4;
static_assert(kPageTokens % kKeys == 0);

// The token of a tile that this lane moves. Past the last, whose successors may hold NaN, that one stands in.
__device__ __forceinline__ int moved_token(int tokens) { return min(wave() * kCopyRows + copied_row(), tokens - 1); }

// A reader gives the shape of a cache, fetches a tile of it into a stage, and opens the stage as panels.
struct MlaReader {
  static constexpr int kKeyDim = kMlaCacheDim;
  static constexpr int kValueDim = kMlaLatentDim;
  static constexpr int kPanels = kKeyDim / kPanelColumns;
  static constexpr int kFirstValuePanel = 0;
  static constexpr int kBlocksPerUnit = 1;

  MlaCache cache;
};

struct MlaBf16Reader : MlaReader {
  static constexpr int kCopies = kPanels;
  using Stage = Panel<kKeys>[kPanels];

  __device__ __forceinline__ void fetch(Stage& stage, int32_t cache_index, int tokens, int /*kv_head*/) const {
    const auto* token = reinterpret_cast<const Bf16*>(token_address(cache, cache_index + moved_token(tokens)));
#pragma unroll
    for (int p = 0; p < kPanels; ++p) stage[p].copy(wave() * kCopyRows, token + p * kPanelColumns + copied_column());
  }
  __device__ __forceinline__ static const Panel<kKeys>* open(const Stage& stage, int /*tokens*/) { return stage; }
};

// A tile arrives as it is, and is widened once for all waves.
struct MlaE4m3Reader : MlaReader {
  static constexpr int kPieces = kKeys * kKeyDim / sizeof(Operand);
  static constexpr int kCopies = ceil_div(kPieces, kThreads);
  using Stage = Operand[kCopies * kThreads];

  __device__ __forceinline__ void fetch(Stage& stage, int32_t cache_index, int /*tokens*/, int /*kv_head*/) const {
    const auto* tile = reinterpret_cast<const Operand*>(token_address(cache, cache_index));
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int first = i * kThreads + wave() * kWarpSize;
      copy_to_lds(&stage[first], tile + min(first + lane_index(), kPieces - 1));
    }
  }
  __device__ __forceinline__ static const Panel<kKeys>* open(const Stage& stage, int tokens) {
    __shared__ Panel<kKeys> panels[kPanels];
    const auto* codes =
        reinterpret_cast<const HalfOperand*>(stage) + (moved_token(tokens) * kKeyDim + copied_column()) / 8;
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
      const HalfOperand eight = codes[p * kPanelColumns / 8];
      panels[p].pieces[wave() * kCopyRows + copied_row()][lane_index() % 8] =
          join(widen_e4m3(eight[0]), widen_e4m3(eight[1]));
    }
    __syncthreads();
    return panels;
  }
};

template <int kDim>
struct GqaReader {
  static constexpr int kKeyDim = kDim;
  static constexpr int kValueDim = kDim;
  static constexpr int kFirstValuePanel = kDim / kPanelColumns;
  static constexpr int kBlocksPerUnit = 2;
  static constexpr int kCopies = 2 * kFirstValuePanel;
  using Stage = Panel<kKeys>[kCopies];

  GqaCache cache;

  __device__ __forceinline__ void fetch(Stage& stage, int32_t cache_index, int tokens, int kv_head) const {
    const int32_t token = cache_index + moved_token(tokens);
#pragma unroll
    for (int p = 0; p < kFirstValuePanel; ++p) {
      const int column = p * kPanelColumns + copied_column();
      stage[p].copy(wave() * kCopyRows, cache.key(token, kv_head) + column);
      stage[kFirstValuePanel + p].copy(wave() * kCopyRows, cache.value(token, kv_head) + column);
    }
  }
  __device__ __forceinline__ static const Panel<kKeys>* open(const Stage& stage, int /*tokens*/) { return stage; }
};

struct Queries {
  Matrix<const Bf16> matrix;
  PageTable page_table;
  float scale = 0;
  bool causal = true;
};

template <typename Reader>
__device__ __forceinline__ void attend_segment(const Reader& reader, const Queries& queries,
                                               const AttentionSplit& split, const Segment& segment) {
  using Stage = typename Reader::Stage;
  __shared__ Stage stages[4];
  const AttentionItem& item = segment.item;
  const auto visible_keys = [&](int query) {
    return queries.causal ? segment.context + split.row_in_sequence(item, query) + 1 : segment.keys;
  };

  Flash<Reader::kKeyDim, Reader::kValueDim, 1> flash;
  auto& band = flash.bands[0];
  const int query = wave() * kTile + group_lane();
  band.set_query(split.locate(queries.matrix, Reader::kKeyDim, item, min(query, item.queries - 1)));
  band.visible = visible_keys(min(query, item.queries - 1));
  const bool has_queries = wave() * kTile < uniform(item.queries);

  const int keys = uniform(segment.keys);
  const int first_tile = uniform(segment.first_tile);
  const int32_t* pages = queries.page_table.row(uniform(segment.slot));
  const auto fetch = [&](int step, Stage& stage) {
    const int key = (first_tile + step) * kKeys;
    reader.fetch(stage, load_uniform(pages, key / kPageTokens) * kPageTokens + key % kPageTokens, keys - key,
                 item.kv_head);
  };
  const int steps = uniform(min(segment.end_tile, ceil_div(visible_keys(item.queries - 1), kKeys))) - first_tile;
  pipeline<Reader::kCopies>(stages, steps, fetch, [&](int step, const Stage& stage) {
    const int key = (first_tile + step) * kKeys;
    const Panel<kKeys>* panels = Reader::open(stage, keys - key);
    if (has_queries) flash.attend(panels, panels + Reader::kFirstValuePanel, 0, key, queries.scale * kLog2E);
  });

  const float log2_total = band.finish();
  if (query >= item.queries) return;
  const ResultWriter writer = split.writer(item, segment.part, query);
#pragma unroll
  for (int t = 0; t < Reader::kValueDim / kTile; ++t) {
    const int column = t * kTile + 4 * lane_group();
    if (writer.part != nullptr) {
      store(writer.part + column, band.values[t]);
    } else {
      store(writer.out + column, narrow_bf16(band.values[t]));
    }
  }
  if (lane_group() == 0) writer.store_log2_total(log2_total);
}

template <typename Reader>
__global__ __launch_bounds__(kThreads, Reader::kBlocksPerUnit) void paged_attend_kernel(const Reader reader,
                                                                                        const Queries queries,
                                                                                        const AttentionSplit split) {
  begin_kernel();
  SegmentWalk<kKeys, kItemQueries, kStartTiles> walk(split);
  for (Segment segment; walk.next(split, segment);) {
    attend_segment(reader, queries, split, segment);
    __syncthreads();  // the next segment overwrites the stages
  }
}

template <typename Reader>
void attend(const Gpu& gpu, const Reader& reader, const Queries& queries, AttentionSplit split, std::byte* scratch) {
  if (split.sequences.count == 0) return;
  split.value_dim = Reader::kValueDim;
  split.item_queries = std::min(kItemQueries, round_up(split.sequences.max_rows * split.group, 4));
  split.blocks = Reader::kBlocksPerUnit * gpu.sm_count;
  split = place_parts(split, scratch);
  launch(gpu, paged_attend_kernel<Reader>, {.grid = {split.blocks}, .block = {kThreads}}, reader, queries, split);
  merge_parts(gpu, split);
}

}  // namespace
}  // namespace gfx950

void Gfx950Ops::mla_attend(const MlaAttendArgs& args) {
  note_kernel("mla_attend", "mfma");
  const gfx950::Queries queries{args.query, args.page_table, kMlaScoreScale};
  const AttentionSplit split{.sequences = args.sequences,
                             .kv_heads = 1,
                             .group = args.heads,
                             .out = args.out,
                             .log_sum_exp = args.log_sum_exp};
  if (args.cache.type == CacheType::kBf16) {
    gfx950::attend(gpu(), gfx950::MlaBf16Reader{{args.cache}}, queries, split, scratch(kBaseScratchBytes));
  } else {
    gfx950::attend(gpu(), gfx950::MlaE4m3Reader{{args.cache}}, queries, split, scratch(kBaseScratchBytes));
  }
}

void Gfx950Ops::gqa_attend(const GqaAttendArgs& args) {
  note_kernel("gqa_attend", "mfma");
  const GqaCache& cache = args.cache;
  const gfx950::Queries queries{args.query, args.page_table, 1 / std::sqrt(static_cast<float>(cache.head_dim)),
                                args.causal};
  const AttentionSplit split{
      .sequences = args.sequences, .kv_heads = cache.kv_heads, .group = args.heads / cache.kv_heads, .out = args.out};
  if (cache.head_dim == 64) {
    gfx950::attend(gpu(), gfx950::GqaReader<64>{cache}, queries, split, scratch(kBaseScratchBytes));
  } else {
    gfx950::attend(gpu(), gfx950::GqaReader<128>{cache}, queries, split, scratch(kBaseScratchBytes));
  }
}

}  // namespace moat::gpu
