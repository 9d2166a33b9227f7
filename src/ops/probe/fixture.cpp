#include "ops/probe/fixture.h"

#include <numeric>

namespace moat::probe {
namespace {

constexpr uint64_t kSeed = 0x6d6f6174;
constexpr int64_t kTileValues = int64_t{1} << 19;
constexpr int64_t kFewestTileRows = 13;

void narrow(float value, float& out) { out = value; }
void narrow(float value, Bf16& out) { out = to_bf16(value); }
void narrow(float value, E4m3& out) { out = to_e4m3(value); }
void narrow(float value, std::byte& out) { out = static_cast<std::byte>(static_cast<int>(value)); }

int64_t extent(Matrix<const std::byte> matrix) {
  return matrix.rows > 0 ? (matrix.rows - 1) * matrix.stride + matrix.cols : 0;
}

}  // namespace

Range weights_for(int32_t inputs, float deviation) {
  const float limit = 3 * deviation / std::sqrt(static_cast<float>(inputs));
  return {-limit, limit};
}

float Fixture::uniform(Range range) { return range.low + (range.high - range.low) * random_uniform(kSeed, draws_++); }

int32_t Fixture::below(int32_t limit) { return static_cast<int32_t>(random_bits(kSeed, draws_++) % limit); }

std::vector<int32_t> Fixture::permutation(int32_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  for (int32_t i = count - 1; i > 0; --i) std::swap(values[i], values[below(i + 1)]);
  return values;
}

template <typename T>
void Fixture::randomize(Matrix<T> matrix, Range range) {
  const int64_t tile_rows = std::min<int64_t>(matrix.rows, std::max(kTileValues / matrix.stride, kFewestTileRows) | 1);
  std::vector<T> tile(tile_rows * matrix.stride);
  std::ranges::fill(std::as_writable_bytes(std::span(tile)), kPoison);
  for (int64_t row = 0; row < tile_rows; ++row) {
    for (int32_t column = 0; column < matrix.cols; ++column) narrow(uniform(range), tile[row * matrix.stride + column]);
  }
  for (int64_t row = 0; row < matrix.rows; row += tile_rows) {
    const int64_t values = (std::min(tile_rows, matrix.rows - row) - 1) * matrix.stride + matrix.cols;
    device().upload(matrix.row(row), std::as_bytes(std::span(tile).first(values)));
  }
}

template void Fixture::randomize(Matrix<float> matrix, Range range);
template void Fixture::randomize(Matrix<Bf16> matrix, Range range);
template void Fixture::randomize(Matrix<E4m3> matrix, Range range);
template void Fixture::randomize(Matrix<std::byte> matrix, Range range);

Matrix<Bf16> Fixture::input(int32_t rows, int32_t cols, Range range, int32_t padding_rows) {
  const Matrix<Bf16> matrix = blank(rows, cols);
  randomize(matrix, range);
  // This NaN is not the poison, so that it shows if it is copied to where nothing should be written.
  const std::vector<Bf16> nans(cols, Bf16{0x7fc0});
  for (int32_t row = rows - padding_rows; row < rows; ++row) write(matrix.row(row), nans);
  return matrix;
}

Buffer Fixture::download(const void* data, int64_t bytes) {
  Buffer copy = device().allocate_host(std::max<int64_t>(bytes, 1));
  if (bytes > 0) device().download({copy.data(), static_cast<size_t>(bytes)}, data);
  device().synchronize();
  return copy;
}

Fault Fixture::compare_one(const Watched& actual, Fixture& owner, Matrix<const std::byte> expected) {
  Matrix<const std::byte> got = actual.bytes;
  const Buffer got_copy = download(got.data, extent(got));
  const Buffer expected_copy = owner.download(expected.data, extent(expected));
  got.data = got_copy.data();
  expected.data = expected_copy.data();
  const Fault fault = compare(actual.type, got, expected, actual.tolerance, &worst_error_);
  return fault ? Fault(actual.name + ": " + *fault) : std::nullopt;
}

void Fixture::verify_same(const Watched& actual, Matrix<const std::byte> expected) {
  verify([this, actual, expected] { return compare_one(actual, *this, expected); });
}

Fault Fixture::compare_with(Fixture& trusted, float slack) {
  if (watched_.empty() && conditions_.empty()) return "the case checks nothing";
  for (size_t i = 0; i < watched_.size(); ++i) {
    Watched watched = watched_[i];
    watched.tolerance = watched.tolerance.times(slack);
    if (Fault fault = compare_one(watched, trusted, trusted.watched_.at(i).bytes)) return fault;
  }
  for (const auto& condition : conditions_) {
    if (Fault fault = condition()) return fault;
  }
  return std::nullopt;
}

}  // namespace moat::probe
