// Products straight from bf16 and MXFP4 weights. A tile is a few input rows by
// four weight rows, with a vector of sums for each output, so both sides are
// read along their rows and bf16 weights need no packing. One quad of weights
// stays in the first cache while all the input rows pass, and meanwhile the
// next quad is fetched at an even pace.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

using PairTag = hn::ScalableTag<uint32_t>;
using Pairs = hn::Vec<PairTag>;  // of bf16 values
constexpr PairTag kPairs;
constexpr int kChunkValues = 2 * kLanes;
constexpr int kLineBytes = 64;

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

template <typename Dot>
void prepare(const Bf16* values, int32_t count, std::byte* prepared) {
  auto* out = reinterpret_cast<float*>(prepared);
  for (int32_t i = 0; i < count; i += kChunkValues) {
    const Pairs pairs = i + kChunkValues <= count ? load_pairs(values + i) : load_pairs(Tail(values, count).values);
    for (int phase = 0; phase < Dot::kPhases; ++phase, out += kLanes)
      hn::StoreU(Dot::operand(pairs, phase), kFull, out);
  }
}

// A tile fetches one line of memory for each line that it reads, `step` bytes
// apart.
struct Lookahead {
  const char* next;
  int64_t step;

  HWY_INLINE void fetch() {
    __builtin_prefetch(next);
    next += step;
  }
};

constexpr int64_t kLeastLookaheadBytes = 4096;

struct Bf16Quad {
  static constexpr int kLinesPerChunk = kQuadRows * kVectorBytes / kLineBytes;
  const Bf16* rows[kQuadRows];

  HWY_INLINE Pairs pairs(int64_t chunk, int row) const { return load_pairs(rows[row] + chunk * kChunkValues); }
};

struct Mxfp4Quad {
  static constexpr int kLinesPerChunk = 1;
  const uint16_t* codes;
  const uint8_t* scales;
  const Mxfp4Table* tables;

  HWY_INLINE Pairs pairs(int64_t chunk, int row) const {
    const hn::ScalableTag<uint16_t> words;
    const Mxfp4Table& table =
        tables[scales[static_cast<uint64_t>(chunk) / (kMxfp4Block / kChunkValues) * kQuadRows + row]];
    const auto shifted = hn::ShiftRightSame(hn::LoadU(words, codes + chunk * kChunkValues), 4 * row);
#if HWY_TARGET == HWY_AVX3
    return Pairs{_mm512_permutexvar_epi16(shifted.raw, _mm512_load_si512(table.values))};
#else
    const hn::ScalableTag<uint8_t> bytes;
    const auto indices = hn::BitCast(bytes, shifted & hn::Set(words, 0xf));
    const auto low = hn::BitCast(words, hn::TableLookupBytes(hn::LoadDup128(bytes, table.low_bytes), indices));
    const auto high = hn::BitCast(words, hn::TableLookupBytes(hn::LoadDup128(bytes, table.high_bytes), indices));
    return hn::BitCast(kPairs, low | hn::ShiftLeft<8>(high));
#endif
  }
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

template <typename Dot, int kRows, typename Quad>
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
template <typename Quad>
struct QuadRows {
  Quad body;
  int32_t chunks;
  const Bf16Quad* tail;
};

template <typename Dot, int kRows, typename Quad>
HWY_INLINE void multiply_tile(const std::byte* const* inputs, const QuadRows<Quad>& weight, Matrix<float> out,
                              Lookahead& lookahead) {
  if constexpr (kRows > 1) {
    if (out.rows < kRows) return multiply_tile<Dot, kRows - 1>(inputs, weight, out, lookahead);
  }
  const std::byte* rows[kRows];
  Floats sums[kRows][kQuadRows];
  MOAT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    rows[row] = inputs[row];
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
template <typename Dot, int kMaxRows, typename Quad>
class QuadSweep {
 public:
  // Each run fetches `fetched_bytes` of a later quad.
  QuadSweep(PreparedRows inputs, int32_t cols, int64_t fetched_bytes)
      : inputs_(inputs.data()),
        tiles_(ceil_div(static_cast<int32_t>(inputs.size()), kMaxRows)),
        tile_rows_(static_cast<int32_t>(inputs.size()) / tiles_),
        taller_tiles_(static_cast<int32_t>(inputs.size()) % tiles_),
        distance_(fetched_bytes > 0 ? std::max(fetched_bytes, kLeastLookaheadBytes) : 0),
        step_(std::min<int64_t>(ceil_div(fetched_bytes, tiles_ * Quad::kLinesPerChunk * ceil_div(cols, kChunkValues)),
                                kLineBytes)) {}

  HWY_NOINLINE void run(const QuadRows<Quad>& weight, const void* source, Matrix<float> out) const {
    Lookahead lookahead{static_cast<const char*>(distance_ > 0 ? source : this) + distance_, step_};
    for (int32_t tile = 0, row = 0; tile < tiles_; ++tile) {
      const int32_t rows = tile_rows_ + (tile < taller_tiles_ ? 1 : 0);
      multiply_tile<Dot, kMaxRows>(inputs_ + row, weight, out.row_range(row, rows), lookahead);
      row += rows;
    }
  }

 private:
  const std::byte* const* inputs_;
  int32_t tiles_;
  int32_t tile_rows_;
  int32_t taller_tiles_;
  int64_t distance_;
  int64_t step_;
};

// With few input rows memory is the limit, and the processor's own prefetcher does best on long streams. So a quad then
// takes a row from each quarter of the weight, and not four neighbours.
template <typename Dot>
void multiply(PreparedRows inputs, Matrix<const Bf16> weight, Matrix<float> out) {
  constexpr int64_t kShortestStreamBytes = 16 * kKiB;
  const int32_t quads = ceil_div(weight.rows, kQuadRows);
  const int64_t row_bytes = weight.stride * sizeof(Bf16);
  const bool streams = std::ssize(inputs) <= kStreamingRows && quads * row_bytes >= kShortestStreamBytes;
  const QuadSweep<Dot, Dot::kTileRows, Bf16Quad> sweep(inputs, weight.cols, streams ? 0 : kQuadRows * row_bytes);
  const bool has_tails = weight.cols % kChunkValues != 0;
  Tail tails[kQuadRows];
  const Bf16Quad tail{tails[0].values, tails[1].values, tails[2].values, tails[3].values};

  for (int32_t index = 0; index < quads; ++index) {
    Bf16Quad quad;
    for (int i = 0; i < kQuadRows; ++i) {
      quad.rows[i] = weight.row(std::min(streams ? i * quads + index : index * kQuadRows + i, weight.rows - 1));
      if (has_tails) tails[i] = Tail(quad.rows[i], weight.cols);
    }
    float apart[kStreamingRows][kQuadRows];
    sweep.run(
        {quad, weight.cols / kChunkValues, has_tails ? &tail : nullptr}, quad.rows[0],
        streams ? dense_matrix(apart[0], kStreamingRows, kQuadRows) : out.column_range(index * kQuadRows, kQuadRows));
    for (int32_t row = 0; streams && row < std::ssize(inputs); ++row) {
      for (int i = 0; i < kQuadRows; ++i) out.at(row, i * quads + index) = apart[row][i];
    }
  }
}

// A few rows decode as they go. More share one decoded copy of each quad.
template <typename Dot>
void multiply_mxfp4(PreparedRows inputs, Mxfp4Matrix weight, Matrix<float> out) {
  constexpr int kFewRows = Dot::kTileRows == 6 ? 4 : 2;
  constexpr int32_t kMaxDecodedColumns = 8192;
  constexpr int32_t kScaleLookaheadBytes = 1024;
  const int32_t chunks = weight.cols / kChunkValues;
  const int64_t quad_bytes = weight.cols * sizeof(uint16_t);
  const QuadSweep<Dot, kFewRows, Mxfp4Quad> direct(inputs, weight.cols, quad_bytes);
  const QuadSweep<Dot, Dot::kTileRows, Bf16Quad> shared(inputs, weight.cols, quad_bytes);
  const Mxfp4Table* tables = mxfp4_tables().data();
  HWY_ALIGN uint32_t decoded[kQuadRows][kMaxDecodedColumns / 2 + kLineBytes];

  for (int32_t first = 0; first < weight.rows; first += kQuadRows) {
    const Mxfp4Matrix rows = weight.row_range(first, kQuadRows);
    const Mxfp4Quad quad{rows.codes, rows.scales, tables};
    // Every decode waits for its scale, and these come too slowly for the processor to see a stream in them.
    for (int32_t i = 0; i < weight.cols / kMxfp4Block * kQuadRows; i += kLineBytes)
      __builtin_prefetch(rows.scales + i + kScaleLookaheadBytes);
    if (std::ssize(inputs) <= kFewRows || weight.cols > kMaxDecodedColumns) {
      direct.run({quad, chunks, nullptr}, rows.codes, out.column_range(first, kQuadRows));
      continue;
    }
    for (int32_t chunk = 0; chunk < chunks; ++chunk) {
      MOAT_UNROLL
      for (int row = 0; row < kQuadRows; ++row)
        hn::Store(quad.pairs(chunk, row), kPairs, decoded[row] + chunk * kLanes);
    }
    Bf16Quad copy;
    for (int row = 0; row < kQuadRows; ++row) copy.rows[row] = reinterpret_cast<const Bf16*>(decoded[row]);
    shared.run({copy, chunks, nullptr}, rows.codes, out.column_range(first, kQuadRows));
  }
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
