// Products straight from bf16 weights. A tile is a few input rows by four weight rows, with a vector of sums for each
// output, so both sides are read along their rows and weights need no packing. One quad of weights stays in the first
// cache while all the input rows pass, and meanwhile the next quad is fetched at an even pace.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

using PairTag = hn::ScalableTag<uint32_t>;
using Pairs = hn::Vec<PairTag>;  // of bf16 values
constexpr PairTag kPairs;
constexpr int kChunkValues = 2 * kLanes;
constexpr int kLineBytes = 64;
constexpr int kQuadRows = 4;

HWY_INLINE Pairs load_pairs(const void* values) {
  return hn::BitCast(kPairs, hn::LoadU(hn::ScalableTag<uint8_t>(), static_cast<const uint8_t*>(values)));
}

// A chunk is multiplied in two phases: its even values as floats, and then its
// odd ones.
struct WidenedDot {
  static constexpr int kPhases = 2;
  static constexpr int kTileRows = kRegisters == 32 ? 6 : 3;

  static HWY_INLINE Floats operand(Pairs pairs, int phase) {
    return hn::BitCast(kFull, phase == 0 ? hn::ShiftLeft<16>(pairs) : pairs & hn::Set(kPairs, 0xffff0000U));
  }
  static HWY_INLINE Floats add_product(Floats left, Floats right, Floats sum) { return hn::MulAdd(left, right, sum); }
};

#if HWY_TARGET == HWY_AVX3
// Written as assembly because older releases of Highway have no target with
// this instruction.
struct NativeDot {
  static constexpr int kPhases = 1;
  static constexpr int kTileRows = 6;

  static HWY_INLINE Floats operand(Pairs pairs, int /*phase*/) { return hn::BitCast(kFull, pairs); }
  static HWY_INLINE Floats add_product(Floats left, Floats right, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return sum;
  }
};
#endif

// The end of a row that is not a whole chunk.
struct Tail {
  Tail() = default;
  Tail(const Bf16* row, int32_t count) {
    std::copy_n(row + count - count % kChunkValues, count % kChunkValues, values);
  }
  Bf16 values[kChunkValues] = {};
};

// A cache line more than is needed, so that rows do not fall in the same sets.
template <typename Dot>
int64_t panel_bytes(int32_t rows, int32_t cols) {
  return rows * (int64_t{round_up(cols, 32)} * Dot::kPhases * int64_t{sizeof(Bf16)} + kLineBytes);
}

template <typename Dot>
void fill_panel(const Bf16* const* rows, int32_t first, int32_t end, Panel panel) {
  for (int32_t row = 0; row < panel.rows; ++row) {
    const Bf16* values = rows[row];
    auto* out = reinterpret_cast<float*>(panel.data + panel_bytes<Dot>(row, panel.cols)) + first / 2 * Dot::kPhases;
    for (int32_t i = first; i < end; i += kChunkValues) {
      const Pairs pairs = i + kChunkValues <= end ? load_pairs(values + i) : load_pairs(Tail(values, end).values);
      for (int phase = 0; phase < Dot::kPhases; ++phase, out += kLanes)
        hn::StoreU(Dot::operand(pairs, phase), kFull, out);
    }
  }
}

constexpr int kToFirstCache = 3;
constexpr int kToSecondCache = 2;

// A tile fetches one line of memory for each line that it reads, `step` bytes
// apart.
struct Lookahead {
  const char* next;
  int64_t step;

  template <int kLocality = kToFirstCache>
  HWY_INLINE void fetch() {
    __builtin_prefetch(next, 0, kLocality);
    next += step;
  }
};

constexpr int64_t kLeastLookaheadBytes = 4096;

struct Quad {
  static constexpr int kLinesPerChunk = kQuadRows * kVectorBytes / kLineBytes;
  const Bf16* rows[kQuadRows];

  HWY_INLINE Pairs pairs(int64_t chunk, int row) const { return load_pairs(rows[row] + chunk * kChunkValues); }
};

template <typename Vector>
HWY_INLINE void store_sum_of_blocks(Vector blocks, float* out) {
  const hn::DFromV<Vector> tag;
  if constexpr (hn::MaxLanes(tag) == kQuadRows) {
    hn::StoreU(blocks, tag, out);
  } else {
    const hn::Half<decltype(tag)> half;
    store_sum_of_blocks(hn::LowerHalf(half, blocks) + hn::UpperHalf(half, blocks), out);
  }
}

// Adds up the lanes of four vectors at once, each in the same order.
HWY_INLINE void store_sums(const Floats (&sums)[kQuadRows], float* out) {
  const hn::ScalableTag<uint64_t> wide;
  const auto first =
      hn::BitCast(wide, hn::InterleaveLower(kFull, sums[0], sums[1]) + hn::InterleaveUpper(kFull, sums[0], sums[1]));
  const auto second =
      hn::BitCast(wide, hn::InterleaveLower(kFull, sums[2], sums[3]) + hn::InterleaveUpper(kFull, sums[2], sums[3]));
  store_sum_of_blocks(hn::BitCast(kFull, hn::InterleaveLower(wide, first, second)) +
                          hn::BitCast(kFull, hn::InterleaveUpper(wide, first, second)),
                      out);
}

template <typename Dot, int kRows>
HWY_INLINE void add_chunk(const std::byte* const* inputs, int64_t input_chunk, const Quad& quad, int64_t quad_chunk,
                          Floats (&sums)[kRows][kQuadRows]) {
  MOAT_UNROLL
  for (int phase = 0; phase < Dot::kPhases; ++phase) {
    // There are no registers to keep the weights in for the second phase, so
    // the compiler must load them again.
    if constexpr (Dot::kPhases > 1 && kRows == Dot::kTileRows) std::atomic_signal_fence(std::memory_order_seq_cst);
    Floats values[kRows];
    MOAT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      values[row] =
          hn::LoadU(kFull, reinterpret_cast<const float*>(inputs[row]) + (input_chunk * Dot::kPhases + phase) * kLanes);
    }
    MOAT_UNROLL
    for (int column = 0; column < kQuadRows; ++column) {
      const Floats weights = Dot::operand(quad.pairs(quad_chunk, column), phase);
      MOAT_UNROLL
      for (int row = 0; row < kRows; ++row)
        sums[row][column] = Dot::add_product(values[row], weights, sums[row][column]);
    }
  }
}

// A quad, and the tails of its rows if they have any.
struct QuadRows {
  Quad body;
  int32_t chunks;
  const Quad* tail;
};

template <typename Dot, int kRows>
HWY_INLINE void multiply_tile(Matrix<const std::byte> inputs, const QuadRows& weight, Matrix<float> out,
                              Lookahead& lookahead) {
  if constexpr (kRows > 1) {
    if (out.rows < kRows) return multiply_tile<Dot, kRows - 1>(inputs, weight, out, lookahead);
  }
  const std::byte* rows[kRows];
  Floats sums[kRows][kQuadRows];
  MOAT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    rows[row] = inputs.row(row);
    MOAT_UNROLL
    for (Floats& sum : sums[row]) sum = hn::Zero(kFull);
  }
  const Quad quad = weight.body;
  const int64_t chunks = weight.chunks;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    MOAT_UNROLL
    for (int line = 0; line < Quad::kLinesPerChunk; ++line) lookahead.fetch();
    add_chunk<Dot>(rows, chunk, quad, chunk, sums);
  }
  if (HWY_UNLIKELY(weight.tail != nullptr)) add_chunk<Dot>(rows, chunks, *weight.tail, 0, sums);
  MOAT_UNROLL
  for (int row = 0; row < kRows; ++row) store_sums(sums[row], out.row(row));
}

// Takes all the input rows past one quad, in tiles of nearly equal size.
template <typename Dot>
class QuadSweep {
 public:
  // Each run fetches `fetched_bytes` of a later quad.
  QuadSweep(Panel inputs, int64_t fetched_bytes)
      : inputs_{.data = inputs.data, .stride = panel_bytes<Dot>(1, inputs.cols)},
        tiles_(ceil_div(inputs.rows, Dot::kTileRows)),
        tile_rows_(inputs.rows / tiles_),
        taller_tiles_(inputs.rows % tiles_),
        distance_(fetched_bytes > 0 ? std::max(fetched_bytes, kLeastLookaheadBytes) : 0),
        step_(std::min<int64_t>(
            ceil_div(fetched_bytes, tiles_ * Quad::kLinesPerChunk * ceil_div(inputs.cols, kChunkValues)), kLineBytes)) {
  }

  HWY_NOINLINE void run(const QuadRows& weight, const void* source, Matrix<float> out) const {
    Lookahead lookahead{static_cast<const char*>(distance_ > 0 ? source : this) + distance_, step_};
    for (int32_t tile = 0, row = 0; tile < tiles_; ++tile) {
      const int32_t rows = tile_rows_ + (tile < taller_tiles_ ? 1 : 0);
      multiply_tile<Dot, Dot::kTileRows>(inputs_.row_range(row, rows), weight, out.row_range(row, rows), lookahead);
      row += rows;
    }
  }

 private:
  Matrix<const std::byte> inputs_;
  int32_t tiles_;
  int32_t tile_rows_;
  int32_t taller_tiles_;
  int64_t distance_;
  int64_t step_;
};

// With few input rows memory is the limit, and the processor's own prefetcher does best on long streams. So a quad then
// takes a row from each quarter of the weight, and not four neighbours.
template <typename Dot>
void multiply(Panel inputs, Matrix<const Bf16> weight, Matrix<float> out) {
  constexpr int64_t kShortestStreamBytes = 16 * kKiB;
  const int32_t quads = ceil_div(weight.rows, kQuadRows);
  const int64_t row_bytes = weight.stride * sizeof(Bf16);
  const bool streams = inputs.rows <= kStreamingRows && quads * row_bytes >= kShortestStreamBytes;
  const QuadSweep<Dot> sweep(inputs, streams ? 0 : kQuadRows * row_bytes);
  const bool has_tails = weight.cols % kChunkValues != 0;
  Tail tails[kQuadRows];
  const Quad tail{tails[0].values, tails[1].values, tails[2].values, tails[3].values};

  for (int32_t index = 0; index < quads; ++index) {
    Quad quad;
    for (int i = 0; i < kQuadRows; ++i) {
      quad.rows[i] = weight.row(std::min(streams ? i * quads + index : index * kQuadRows + i, weight.rows - 1));
      if (has_tails) tails[i] = Tail(quad.rows[i], weight.cols);
    }
    float apart[kStreamingRows][kQuadRows];
    sweep.run(
        {quad, weight.cols / kChunkValues, has_tails ? &tail : nullptr}, quad.rows[0],
        streams ? dense_matrix(apart[0], kStreamingRows, kQuadRows) : out.column_range(index * kQuadRows, kQuadRows));
    for (int32_t row = 0; streams && row < inputs.rows; ++row) {
      for (int i = 0; i < kQuadRows; ++i) out.at(row, i * quads + index) = apart[row][i];
    }
  }
}

template <typename Dot>
constexpr Bf16Product kBf16Product{{6, 512 * kKiB, panel_bytes<Dot>, fill_panel<Dot>}, multiply<Dot>};

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
