// Products straight from MXFP4 weights, in integers: floats are too slow to keep up with memory.
//
// Twice a code's value is a whole number from -12 to 12. Each block of 32 inputs becomes 16-bit integers that share a
// power of two, which is exact for those within 2^7 of the block's largest, and within 2^-15 of that for the rest. Such
// an integer is two signed bytes, 256 * high - low, so a block's dot product is exact, from multiplications of bytes.
//
// A chunk is one block for each lane. Its four vectors of codes are transposed so that a lane holds a whole block,
// and sums are then converted and scaled only once a block.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

using ByteTag = hn::ScalableTag<uint8_t>;
using HalfWordTag = hn::ScalableTag<int16_t>;
using WordTag = hn::ScalableTag<int32_t>;
using Bytes = hn::Vec<ByteTag>;
using HalfWords = hn::Vec<HalfWordTag>;
using Words = hn::Vec<WordTag>;
constexpr ByteTag kBytes;
constexpr HalfWordTag kHalfWords;
constexpr WordTag kWords;

constexpr int kChunkColumns = kLanes * kMxfp4Block;
constexpr int kChunkCodeBytes = kChunkColumns / 2;
constexpr int kCodeVectors = 4;
constexpr int kNibbleVectors = 2 * kCodeVectors;
// The instructions multiply unsigned bytes by signed ones, so this is added to each weight.
constexpr uint8_t kWeightOffset = 12;
alignas(16) constexpr uint8_t kOffsetWeights[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

constexpr int block_of_lane(int lane) { return lane % 4 * (kLanes / 4) + lane / 4; }

// A shuffle that takes each lane's scale to its top byte.
constexpr auto kScalePlaces = [] {
  std::array<uint8_t, kVectorBytes> places{};
  for (int i = 0; i < kVectorBytes; ++i) places[i] = i % 4 == 3 ? block_of_lane(i / 4) : 0x80;
  return places;
}();

// Sums of 16 bits, which may wrap on the way: the true ones are at most 16 * 12 * 128.
struct PairByteDot {
  static HWY_INLINE Words add_product(Bytes weights, Bytes inputs, Words sums) {
#if HWY_TARGET == HWY_AVX3
    const HalfWords pairs{_mm512_maddubs_epi16(weights.raw, inputs.raw)};
#elif HWY_TARGET == HWY_AVX2
    const HalfWords pairs{_mm256_maddubs_epi16(weights.raw, inputs.raw)};
#else
    const HalfWords left = hn::BitCast(kHalfWords, weights);
    const HalfWords right = hn::BitCast(kHalfWords, inputs);
    const HalfWords pairs = (left & hn::Set(kHalfWords, 0xff)) * hn::ShiftRight<8>(hn::ShiftLeft<8>(right)) +
                            hn::ShiftRight<8>(left) * hn::ShiftRight<8>(right);
#endif
    return hn::BitCast(kWords, hn::BitCast(kHalfWords, sums) + pairs);
  }

  static HWY_INLINE Words negated(Words sums) { return hn::BitCast(kWords, hn::Neg(hn::BitCast(kHalfWords, sums))); }

  static HWY_INLINE Words total(Words high, Words low) {
#if HWY_TARGET == HWY_AVX3
    return Words{_mm512_madd_epi16(high.raw, _mm512_set1_epi16(256))} -
           Words{_mm512_madd_epi16(low.raw, _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
    return Words{_mm256_madd_epi16(high.raw, _mm256_set1_epi16(256))} -
           Words{_mm256_madd_epi16(low.raw, _mm256_set1_epi16(1))};
#else
    const auto widened = [](Words sums) {
      return hn::ShiftRight<16>(hn::ShiftLeft<16>(sums)) + hn::ShiftRight<16>(sums);
    };
    return hn::ShiftLeft<8>(widened(high)) - widened(low);
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
// VNNI, as assembly for the same reason as NativeDot.
struct QuadByteDot {
  static HWY_INLINE Words add_product(Bytes weights, Bytes inputs, Words sums) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "vm"(inputs.raw));
    return sums;
  }
  static HWY_INLINE Words negated(Words sums) { return hn::Neg(sums); }
  static HWY_INLINE Words total(Words high, Words low) { return hn::ShiftLeft<8>(high) - low; }
};
#endif

// A chunk of one input row. A panel is each row's chunks in turn.
struct DigitChunk {
  struct Digits {
    Words start;  // cancels kWeightOffset
    Bytes values[kNibbleVectors];
  };
  Digits high;
  Digits low;
  Floats unit;  // what a sum of 1 is worth under a scale of 1
};

int64_t digit_panel_bytes(int32_t rows, int32_t cols) {
  return int64_t{rows} * ceil_div(cols, kChunkColumns) * int64_t{sizeof(DigitChunk)};
}

template <typename ByteDot>
HWY_INLINE void fill_digit_chunk(const Bf16* values, int32_t blocks, DigitChunk& chunk) {
  constexpr int kBlockPairs = kMxfp4Block / 2;
  HWY_ALIGN int32_t pairs[kBlockPairs][kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int block = block_of_lane(lane);
    for (int i = 0; i < kBlockPairs; ++i) {
      pairs[i][lane] = 0;
      if (block < blocks) std::memcpy(&pairs[i][lane], values + block * kMxfp4Block + 2 * i, sizeof(int32_t));
    }
  }
  const auto bits = [&](int pair, int half) {
    const Words both = hn::Load(kWords, pairs[pair]);
    return half == 0 ? hn::ShiftLeft<16>(both) : both & hn::Set(kWords, -0x10000);
  };
  const auto power_of_two = [](int exponent) { return hn::Set(kWords, exponent * (1 << 23)); };
  const Words exponent_bits = power_of_two(255);
  Words largest = hn::Zero(kWords);
  for (int i = 0; i < kMxfp4Block; ++i) largest = hn::Max(largest, bits(i / 2, i % 2) & exponent_bits);
  // A block under 2^-111 counts as zeros, and one that is not finite makes its sums NaN.
  const auto is_tiny = largest < power_of_two(16);
  const Words unit = hn::IfThenZeroElse(is_tiny, largest - power_of_two(15));
  chunk.unit = hn::BitCast(kFull, hn::IfThenElse(largest == exponent_bits, hn::Set(kWords, -1), unit));
  const Floats factor = hn::BitCast(kFull, hn::IfThenZeroElse(is_tiny, power_of_two(254) - largest + power_of_two(14)));

  Words high_offsets = hn::Zero(kWords);
  Words low_offsets = hn::Zero(kWords);
  for (int vector = 0; vector < kNibbleVectors; ++vector) {
    Words highs = hn::Zero(kWords);
    Words lows = hn::Zero(kWords);
    for (int byte = 3; byte >= 0; --byte) {
      const Words whole = hn::NearestInt(hn::BitCast(kFull, bits(vector / 2 * 4 + byte, vector % 2)) * factor);
      const Words high = hn::ShiftRight<8>(whole + hn::Set(kWords, 127));
      highs = hn::ShiftLeft<8>(highs) | (high & hn::Set(kWords, 0xff));
      lows = hn::ShiftLeft<8>(lows) | (hn::Neg(whole) & hn::Set(kWords, 0xff));
    }
    chunk.high.values[vector] = hn::BitCast(kBytes, highs);
    chunk.low.values[vector] = hn::BitCast(kBytes, lows);
    high_offsets = ByteDot::add_product(hn::Set(kBytes, kWeightOffset), chunk.high.values[vector], high_offsets);
    low_offsets = ByteDot::add_product(hn::Set(kBytes, kWeightOffset), chunk.low.values[vector], low_offsets);
  }
  chunk.high.start = ByteDot::negated(high_offsets);
  chunk.low.start = ByteDot::negated(low_offsets);
}

template <typename ByteDot>
void fill_digit_panel(const Bf16* const* rows, int32_t first, int32_t end, Panel panel) {
  for (int32_t row = 0; row < panel.rows; ++row) {
    auto* chunks = reinterpret_cast<DigitChunk*>(panel.data + digit_panel_bytes(row, panel.cols));
    for (int32_t i = first; i < end; i += kChunkColumns) {
      fill_digit_chunk<ByteDot>(rows[row] + i, (end - i) / kMxfp4Block, chunks[i / kChunkColumns]);
    }
  }
}

// Byte 0 gives zero, where the format has 2^-127.
HWY_INLINE Floats load_scales(const uint8_t* scales) {
#if HWY_TARGET == HWY_AVX3
  const Bytes repeated = hn::LoadDup128(kBytes, scales);
#else
  uint64_t all = 0;
  std::memcpy(&all, scales, kLanes);
  const Bytes repeated = hn::BitCast(kBytes, hn::Set(hn::ScalableTag<uint64_t>(), all));
#endif
  const Bytes placed = hn::TableLookupBytesOr0(repeated, hn::LoadU(kBytes, kScalePlaces.data()));
  return hn::BitCast(kFull, hn::ShiftRight<1>(hn::BitCast(kPairs, placed)));
}

HWY_INLINE void load_transposed(const uint8_t* codes, Pairs (&out)[kCodeVectors]) {
  const hn::ScalableTag<uint64_t> wide;
  for (int i = 0; i < kCodeVectors; ++i) out[i] = load_pairs(codes + i * kVectorBytes);
  const auto front_low = hn::BitCast(wide, hn::InterleaveLower(kPairs, out[0], out[1]));
  const auto front_high = hn::BitCast(wide, hn::InterleaveUpper(kPairs, out[0], out[1]));
  const auto back_low = hn::BitCast(wide, hn::InterleaveLower(kPairs, out[2], out[3]));
  const auto back_high = hn::BitCast(wide, hn::InterleaveUpper(kPairs, out[2], out[3]));
  out[0] = hn::BitCast(kPairs, hn::InterleaveLower(wide, front_low, back_low));
  out[1] = hn::BitCast(kPairs, hn::InterleaveUpper(wide, front_low, back_low));
  out[2] = hn::BitCast(kPairs, hn::InterleaveLower(wide, front_high, back_high));
  out[3] = hn::BitCast(kPairs, hn::InterleaveUpper(wide, front_high, back_high));
}

// Stops the compiler from putting off a chain of additions, for whose terms there are no registers.
HWY_INLINE void settle([[maybe_unused]] Words& sums) {
#if HWY_ARCH_X86
  asm("" : "+v"(sums.raw));
#endif
}

// A row that ends within a chunk reads on into the next, where it meets inputs of zero. At the end of the matrix, it
// reads this copy instead.
struct PaddedChunk {
  uint8_t codes[kChunkCodeBytes];
  uint8_t scales[kLanes];
};

// `inputs` has a row of chunks for each input row. The first `safe_chunks` lie within the matrix.
template <typename ByteDot, int kRows>
HWY_INLINE void multiply_mxfp4_row(Matrix<const DigitChunk> inputs, const uint8_t* codes, const uint8_t* scales,
                                   int32_t safe_chunks, const PaddedChunk& padded, Matrix<float> out,
                                   Lookahead& lookahead) {
  const Bytes table = hn::LoadDup128(kBytes, kOffsetWeights);
  Floats sums[kRows];
  MOAT_UNROLL
  for (Floats& sum : sums) sum = hn::Zero(kFull);
  for (int32_t chunk = 0; chunk < inputs.cols; ++chunk, codes += kChunkCodeBytes, scales += kLanes) {
    MOAT_UNROLL
    for (int line = 0; line < kChunkCodeBytes / kLineBytes; ++line) lookahead.fetch<kToSecondCache>();
    if (HWY_UNLIKELY(chunk == safe_chunks)) {
      codes = padded.codes;
      scales = padded.scales;
    }
    Pairs packed[kCodeVectors];
    load_transposed(codes, packed);
    Words highs[kRows];
    Words lows[kRows];
    MOAT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      highs[row] = inputs.at(row, chunk).high.start;
      lows[row] = inputs.at(row, chunk).low.start;
    }
    MOAT_UNROLL
    for (int i = 0; i < kNibbleVectors; ++i) {
      const Pairs nibbles = i % 2 == 0 ? packed[i / 2] : hn::ShiftRight<4>(packed[i / 2]);
      const Bytes weights = hn::TableLookupBytes(table, hn::BitCast(kBytes, nibbles) & hn::Set(kBytes, 0xf));
      MOAT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        highs[row] = ByteDot::add_product(weights, inputs.at(row, chunk).high.values[i], highs[row]);
        lows[row] = ByteDot::add_product(weights, inputs.at(row, chunk).low.values[i], lows[row]);
        settle(highs[row]);
        settle(lows[row]);
      }
    }
    const Floats scale = load_scales(scales);
    MOAT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Floats total = hn::ConvertTo(kFull, ByteDot::total(highs[row], lows[row]));
      sums[row] = hn::MulAdd(total, scale * inputs.at(row, chunk).unit, sums[row]);
    }
  }
  MOAT_UNROLL
  for (int row = 0; row < kRows; ++row) *out.row(row) = sum_of(sums[row]);
}

// A few input rows stay in the first cache while all the weight passes.
template <typename ByteDot, int kRows>
HWY_NOINLINE void multiply_mxfp4_tile(Matrix<const DigitChunk> inputs, Mxfp4Matrix weight, Matrix<float> out,
                                      Lookahead& shared_lookahead) {
  if constexpr (kRows > 1) {
    if (inputs.rows < kRows) return multiply_mxfp4_tile<ByteDot, kRows - 1>(inputs, weight, out, shared_lookahead);
  }
  constexpr int32_t kScaleLookaheadBytes = 1024;
  constexpr int32_t kBlockBytes = kMxfp4Block / 2;
  const int32_t blocks = weight.cols / kMxfp4Block;
  Lookahead lookahead = shared_lookahead;
  PaddedChunk padded;
  const uint8_t* codes = weight.codes;
  const uint8_t* scales = weight.scales;
  const uint8_t* unfetched_scales = scales;
  uint32_t blocks_left = weight.rows * blocks;
  for (int32_t row = 0; row < weight.rows;
       ++row, codes += blocks * kBlockBytes, scales += blocks, blocks_left -= blocks) {
    // These come too slowly for the processor to see a stream in them.
    for (; unfetched_scales < scales + blocks; unfetched_scales += kLineBytes) {
      __builtin_prefetch(unfetched_scales + kScaleLookaheadBytes);
    }
    const auto safe_chunks = static_cast<int32_t>(blocks_left / kLanes);
    if (HWY_UNLIKELY(safe_chunks < inputs.cols)) {
      padded = {};
      std::memcpy(padded.codes, codes + safe_chunks * kChunkCodeBytes, blocks_left % kLanes * kBlockBytes);
      std::memcpy(padded.scales, scales + safe_chunks * kLanes, blocks_left % kLanes);
    }
    multiply_mxfp4_row<ByteDot, kRows>(inputs, codes, scales, safe_chunks, padded, out.column_range(row, 1), lookahead);
  }
  shared_lookahead = lookahead;
}

template <typename ByteDot>
void multiply_mxfp4(Panel panel, Mxfp4Matrix weight, Matrix<float> out) {
  constexpr int kTileRows = kRegisters == 32 ? 4 : 3;
  const Matrix<const DigitChunk> inputs =
      dense_matrix(reinterpret_cast<const DigitChunk*>(panel.data), panel.rows, ceil_div(panel.cols, kChunkColumns));
  const int32_t tiles = ceil_div(inputs.rows, kTileRows);
  // Several tiles share the fetching of the rows that come next.
  const int64_t distance = tiles == 1 ? kLeastLookaheadBytes : int64_t{weight.rows} * weight.cols / 2;
  Lookahead lookahead{reinterpret_cast<const char*>(weight.codes) + distance,
                      ceil_div(kLineBytes * weight.cols, tiles * inputs.cols * kChunkColumns)};
  for (int32_t tile = 0; tile < tiles; ++tile) {
    const int32_t first = inputs.rows * tile / tiles;
    const int32_t rows = inputs.rows * (tile + 1) / tiles - first;
    multiply_mxfp4_tile<ByteDot, kTileRows>(inputs.row_range(first, rows), weight, out.row_range(first, rows),
                                            lookahead);
  }
}

template <typename ByteDot>
constexpr Mxfp4Product kMxfp4Product{{12, 512 * kKiB, digit_panel_bytes, fill_digit_panel<ByteDot>},
                                     multiply_mxfp4<ByteDot>};

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
