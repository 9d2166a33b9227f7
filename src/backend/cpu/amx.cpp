#include "backend/cpu/amx.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

// The instruction takes its left operand by rows, and its right one with pairs of terms interleaved. So the weights go
// on the left, 16 rows by 32 columns at a time from where they lie, and sums come out transposed. A panel is groups of
// up to 16 input rows; a group is, for each pair of columns, that pair from each of its rows.
//
// A band of 32 weight rows is taken in blocks that stay in the first cache, while the groups pass it two at a time.
namespace moat::cpu::amx {
namespace {

constexpr int32_t kTileRows = 16;
constexpr int32_t kTileColumns = 32;
constexpr int32_t kLineBytes = 64;
constexpr int32_t kBandRows = 2 * kTileRows;
constexpr int32_t kBlockColumns = 512;
constexpr int32_t kPairBytes = 2 * sizeof(Bf16);

// Tiles 0 to 3 hold sums, for each of two groups and each half of the band.
constexpr int kWeightTile = 4;
constexpr int kInputTile = 6;

// As assembly, because GCC 12's intrinsics do not tell the compiler what memory they read.
template <int kTile>
void load_tile(const void* data, int64_t stride_bytes) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(data), "r"(stride_bytes), "i"(kTile) : "memory");
}

// With a hint not to keep it in the first cache.
template <int kTile>
void stream_tile(const void* data, int64_t stride_bytes) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(data), "r"(stride_bytes), "i"(kTile) : "memory");
}

template <int kTile>
void store_tile(void* data, int64_t stride_bytes) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(data), "r"(stride_bytes), "i"(kTile) : "memory");
}

template <int kTile>
void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kSums, int kLeft, int kRight>
void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

// Shapes the tiles, and releases them afterwards so that the kernel need not save them.
class Tiles {
 public:
  explicit Tiles(int32_t group_rows) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } config;
    for (int tile = 0; tile < 8; ++tile) {
      config.rows[tile] = kTileRows;
      config.row_bytes[tile] = tile == kWeightTile || tile == kWeightTile + 1 ? kLineBytes : group_rows * kPairBytes;
    }
    asm volatile("ldtilecfg %0" : : "m"(config));
  }
  ~Tiles() { asm volatile("tilerelease"); }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
};

// A power of two, so that no row of a tile straddles cache lines. Rows past the panel's last reach no output.
int32_t group_rows(int32_t rows) {
  int32_t count = 1;
  while (count < std::min(rows, kTileRows)) count *= 2;
  return count;
}

int64_t panel_bytes(int32_t rows, int32_t cols) {
  return int64_t{round_up(rows, group_rows(rows))} * round_up(cols, kTileColumns) * int64_t{sizeof(Bf16)};
}

void fill_panel(const Bf16* const* rows, int32_t first, int32_t end, Panel panel) {
  const int32_t size = group_rows(panel.rows);
  const int64_t stride = int64_t{size} * kPairBytes;
  for (int32_t row = 0; row < panel.rows; ++row) {
    const Bf16* values = rows[row];
    std::byte* out = panel.data + row / size * panel_bytes(size, panel.cols) + row % size * kPairBytes;
    for (int32_t i = first; i < end; i += 2) std::memcpy(out + i / 2 * stride, values + i, kPairBytes);
    for (int32_t i = end; i < round_up(end, kTileColumns); i += 2) std::memset(out + i / 2 * stride, 0, kPairBytes);
  }
}

// For a block that cannot be read where it lies. The extra line keeps rows out of one another's cache sets.
struct Staging {
  alignas(64) Bf16 values[kBandRows][kBlockColumns + kTileColumns];

  Matrix<const Bf16> matrix(int32_t cols) const { return {values[0], kBandRows, cols, std::ssize(values[0])}; }
};

// Fetches a range of memory into the second cache, a little at a time.
class Lookahead {
 public:
  Lookahead(const void* start, int64_t bytes, int64_t steps)
      : next_(static_cast<const char*>(start)), lines_(ceil_div(bytes, steps * kLineBytes)) {}

  void step() {
    for (int64_t i = 0; i < lines_; ++i, next_ += kLineBytes) __builtin_prefetch(next_, 0, 2);
  }

 private:
  const char* next_;
  int64_t lines_;
};

// Whole tiles of a band, from `first` on.
Matrix<const Bf16> read_block(Matrix<const Bf16> band, int32_t first, int32_t cols, Staging& staging) {
  if (band.rows % kTileRows == 0 && cols % kTileColumns == 0) return band.column_range(first, cols);
  const int32_t padded = round_up(cols, kTileColumns);
  for (int32_t row = 0; row < band.rows; ++row) {
    std::fill_n(std::copy_n(&band.at(row, first), cols, staging.values[row]), padded - cols, Bf16{0});
  }
  return staging.matrix(padded);
}

// The values of the codes under each scale, twice over for a shuffle that reads five bits.
struct alignas(64) CodeValues {
  Bf16 values[32];
};

const std::array<CodeValues, 256>& code_values() {
  static const auto tables = [] {
    std::array<CodeValues, 256> made{};
    for (size_t scale = 0; scale < made.size(); ++scale) {
      for (uint32_t i = 0; i < 32; ++i) {
        made[scale].values[i] = to_bf16(mxfp4_value(i % 16) * mxfp4_scale(static_cast<uint8_t>(scale)));
      }
    }
    return made;
  }();
  return tables;
}

[[gnu::target("avx512f,avx512bw")]] Matrix<const Bf16> read_block(Mxfp4Matrix band, int32_t first, int32_t cols,
                                                                  Staging& staging) {
  const CodeValues* tables = code_values().data();
  for (int32_t row = 0; row < band.rows; ++row) {
    const Mxfp4Matrix one = band.row_range(row, 1);
    const auto* codes = reinterpret_cast<const __m128i_u*>(one.codes) + first / kMxfp4Block;
    const uint8_t* scales = one.scales + first / kMxfp4Block;
    for (int64_t block = 0; block < cols / kMxfp4Block; ++block) {
      const __m512i bytes = _mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128(codes + block));
      const __m512i nibbles = _mm512_or_si512(bytes, _mm512_maskz_slli_epi32(0xffff, bytes, 12));
      _mm512_store_si512(&staging.values[row][block * kMxfp4Block],
                         _mm512_permutexvar_epi16(nibbles, _mm512_load_si512(&tables[scales[block]])));
    }
  }
  return staging.matrix(cols);
}

// With few groups memory is the limit, and the processor's own prefetcher does better on the band's 32 streams.
Lookahead look_past(Matrix<const Bf16> band, int32_t passes) {
  const int64_t bytes = passes == 1 ? 0 : band.rows * band.stride * int64_t{sizeof(Bf16)};
  return {band.row(band.rows), bytes, int64_t{passes} * ceil_div(band.cols, kTileColumns)};
}

Lookahead look_past(Mxfp4Matrix band, int32_t passes) {
  const Mxfp4Matrix next = band.row_range(band.rows, band.rows);
  const int64_t values = int64_t{band.rows} * band.cols;
  Lookahead(next.scales, values / kMxfp4Block, 1).step();
  return {next.codes, values / 2, int64_t{passes} * band.cols / kTileColumns};
}

using GroupSums = float[kBandRows][kTileRows];

// Adds a block's terms to the sums of one group, or of two that are `group_bytes` apart.
template <bool kHasTwo>
void add_block(Matrix<const Bf16> block, const std::byte* inputs, int64_t input_stride, int64_t group_bytes,
               bool is_first, GroupSums* sums, Lookahead& lookahead) {
  if (is_first) {
    zero_tile<0>();
    zero_tile<1>();
    if constexpr (kHasTwo) zero_tile<2>();
    if constexpr (kHasTwo) zero_tile<3>();
  } else {
    load_tile<0>(sums[0][0], kLineBytes);
    load_tile<1>(sums[0][kTileRows], kLineBytes);
    if constexpr (kHasTwo) load_tile<2>(sums[1][0], kLineBytes);
    if constexpr (kHasTwo) load_tile<3>(sums[1][kTileRows], kLineBytes);
  }
  const int64_t weight_stride = block.stride * int64_t{sizeof(Bf16)};
  for (int32_t column = 0; column < block.cols; column += kTileColumns, inputs += kTileRows * input_stride) {
    stream_tile<kInputTile>(inputs, input_stride);
    load_tile<kWeightTile>(&block.at(0, column), weight_stride);
    add_product<0, kWeightTile, kInputTile>();
    load_tile<kWeightTile + 1>(&block.at(block.rows - kTileRows, column), weight_stride);  // half a band goes twice
    add_product<1, kWeightTile + 1, kInputTile>();
    if constexpr (kHasTwo) {
      stream_tile<kInputTile + 1>(inputs + group_bytes, input_stride);
      add_product<2, kWeightTile, kInputTile + 1>();
      add_product<3, kWeightTile + 1, kInputTile + 1>();
    }
    lookahead.step();
  }
  store_tile<0>(sums[0][0], kLineBytes);
  store_tile<1>(sums[0][kTileRows], kLineBytes);
  if constexpr (kHasTwo) store_tile<2>(sums[1][0], kLineBytes);
  if constexpr (kHasTwo) store_tile<3>(sums[1][kTileRows], kLineBytes);
}

template <typename Weight>
void multiply(Panel inputs, Weight weight, Matrix<float> out) {
  const int32_t size = group_rows(inputs.rows);
  const int32_t groups = ceil_div(inputs.rows, size);
  const int64_t group_bytes = panel_bytes(size, inputs.cols);
  const Tiles tiles(size);
  Staging staging;
  alignas(64) GroupSums sums[kMaxPanelRows / kTileRows];

  for (int32_t top = 0; top < weight.rows; top += kBandRows) {
    const Weight band = weight.row_range(top, std::min(kBandRows, weight.rows - top));
    Lookahead lookahead = look_past(band, ceil_div(groups, 2));
    for (int32_t first = 0; first < band.cols; first += kBlockColumns) {
      const Matrix<const Bf16> block = read_block(band, first, std::min(kBlockColumns, band.cols - first), staging);
      for (int32_t group = 0; group < groups; group += 2) {
        const auto add = group + 1 < groups ? add_block<true> : add_block<false>;
        add(block, inputs.data + group * group_bytes + panel_bytes(size, first), size * kPairBytes, group_bytes,
            first == 0, sums + group, lookahead);
      }
    }
    for (int32_t row = 0; row < inputs.rows; ++row) {
      const GroupSums& group = sums[row / kTileRows];
      float* values = &out.at(row, top);
      for (int32_t i = 0; i < band.rows; ++i) values[i] = group[i][row % kTileRows];
    }
  }
}

// These processors have 2 MiB of second cache.
constexpr PanelFormat kFormat{2 * kTileRows, kMiB, panel_bytes, fill_panel};

}  // namespace

bool enable() {
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBf16AndTiles) == kBf16AndTiles && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

Bf16Product bf16_product() { return {kFormat, multiply<Matrix<const Bf16>>}; }
Mxfp4Product mxfp4_product() { return {kFormat, multiply<Mxfp4Matrix>}; }

}  // namespace moat::cpu::amx
#endif
