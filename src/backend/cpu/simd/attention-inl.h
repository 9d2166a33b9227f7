// The parts of attention that follow the scores, which are an ordinary product.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

void softmax_page(float* scores, int32_t visible, float scale, RunningSoftmax& softmax, std::span<float> sums) {
  if (visible <= 0) {
    std::fill_n(scores, kPageTokens, 0.0F);
    return;
  }
  constexpr int kVectors = kPageTokens / kLanes;
  Floats scaled[kVectors];
  Floats largest = hn::Set(kFull, softmax.largest);
  for (int i = 0; i < kVectors; ++i) {
    const auto is_visible = hn::Iota(kFull, i * kLanes) < hn::Set(kFull, static_cast<float>(visible));
    scaled[i] = hn::IfThenElse(is_visible, hn::LoadU(kFull, scores + i * kLanes) * hn::Set(kFull, scale),
                               hn::Set(kFull, -INFINITY));
    largest = hn::Max(largest, scaled[i]);
  }
  largest = hn::MaxOfLanes(kFull, largest);
  if (hn::GetLane(largest) != softmax.largest) {
    const Floats shrink = exp_of(hn::Set(kFull, softmax.largest) - largest);
    for (size_t i = 0; i < sums.size(); i += kLanes) hn::StoreU(hn::LoadU(kFull, &sums[i]) * shrink, kFull, &sums[i]);
    softmax = {hn::GetLane(largest), softmax.total * hn::GetLane(shrink)};
  }
  Floats total = hn::Zero(kFull);
  for (int i = 0; i < kVectors; ++i) {
    const Floats weights = exp_of(scaled[i] - largest);
    hn::StoreU(weights, kFull, scores + i * kLanes);
    total += weights;
  }
  softmax.total += sum_of(total);
}

constexpr int kCombinedRows = 6;
constexpr int kCombinedVectors = kRegisters == 32 ? 4 : 2;

template <int kRows>
HWY_INLINE void combine_tile(Matrix<const float> factors, Matrix<const Bf16> values, Matrix<float> out) {
  if constexpr (kRows > 1) {
    if (factors.rows < kRows) return combine_tile<kRows - 1>(factors, values, out);
  }
  Floats sums[kRows][kCombinedVectors];
  MOAT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    MOAT_UNROLL
    for (int i = 0; i < kCombinedVectors; ++i) sums[row][i] = hn::LoadU(kFull, out.row(row) + i * kLanes);
  }
  for (int32_t term = 0; term < values.rows; ++term) {
    Floats wide[kCombinedVectors];
    MOAT_UNROLL
    for (int i = 0; i < kCombinedVectors; ++i) wide[i] = load(kFull, values.row(term) + i * kLanes);
    MOAT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Floats factor = hn::Set(kFull, factors.at(row, term));
      MOAT_UNROLL
      for (int i = 0; i < kCombinedVectors; ++i) sums[row][i] = hn::MulAdd(factor, wide[i], sums[row][i]);
    }
  }
  MOAT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    MOAT_UNROLL
    for (int i = 0; i < kCombinedVectors; ++i) hn::StoreU(sums[row][i], kFull, out.row(row) + i * kLanes);
  }
}

void combine(Matrix<const float> factors, Matrix<const Bf16> values, Matrix<float> sums) {
  constexpr int32_t kColumns = kCombinedVectors * kLanes;
  for (int32_t column = 0; column < values.cols; column += kColumns) {
    for (int32_t row = 0; row < factors.rows; row += kCombinedRows) {
      const int32_t rows = std::min(kCombinedRows, factors.rows - row);
      combine_tile<kCombinedRows>(factors.row_range(row, rows), values.column_range(column, kColumns),
                                  sums.row_range(row, rows).column_range(column, kColumns));
    }
  }
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
