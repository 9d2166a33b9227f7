#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "ops/probe/compare.h"

namespace moat::probe {

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Values are uniform between these.
struct Range {
  float low = -1;
  float high = 1;
};

inline constexpr Range kNormWeights{0.5F, 1.5F};

// Weights that turn `inputs` values in the default range into sums with this standard deviation.
Range weights_for(int32_t inputs, float deviation = 1);

// The memory of one case on one back end, and what to look at after a run. Its random values depend only on the order
// of calls. A large matrix repeats an odd number of rows, so that it is quick to make.
class Fixture {
 public:
  explicit Fixture(Backend& backend) : backend_(backend) {}

  Device& device() { return *backend_.device; }
  Ops& ops() { return *backend_.ops; }

  float uniform(Range range = {});
  int32_t below(int32_t limit);
  // 0 to count - 1, shuffled.
  std::vector<int32_t> permutation(int32_t count);

  template <typename T>
  T* untouched(int64_t count) {
    return buffers_.emplace_back(device().allocate(count * int64_t{sizeof(T)})).template data<T>();
  }

  template <typename T>
  T* poisoned(int64_t count) {
    T* data = untouched<T>(count);
    poison(data, count);
    return data;
  }

  template <typename T>
  void poison(T* data, int64_t count) {
    if (count > 0) device().fill(data, count * int64_t{sizeof(T)}, kPoison);
  }

  template <typename T>
  void write(T* target, const std::vector<T>& values) {
    if (!values.empty()) device().upload(static_cast<void*>(target), std::as_bytes(std::span(values)));
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    T* data = untouched<T>(std::max<int64_t>(std::ssize(values), 1));
    write(data, values);
    return data;
  }

  template <typename T>
  Matrix<T> upload_matrix(const std::vector<T>& values, int32_t cols) {
    return dense_matrix(upload(values), static_cast<int32_t>(values.size()) / cols, cols);
  }

  template <typename T>
  std::vector<T> read(const T* data, int64_t count) {
    const Buffer copy = download(data, count * int64_t{sizeof(T)});
    return {copy.data<T>(), copy.data<T>() + count};
  }

  // Poisons the gaps between rows. T is Bf16, E4m3, float or std::byte.
  template <typename T>
  void randomize(Matrix<T> matrix, Range range = {});

  // A dense matrix.
  template <typename T = Bf16>
  Matrix<T> weights(int32_t rows, int32_t cols, Range range = {}) {
    const Matrix<T> matrix = dense_matrix(untouched<T>(int64_t{rows} * cols), rows, cols);
    randomize(matrix, range);
    return matrix;
  }

  // Poison, with a gap after each row and one more row after the last.
  template <typename T = Bf16>
  Matrix<T> blank(int32_t rows, int32_t cols) {
    const int64_t stride = cols + kGapBytes / int64_t{sizeof(T)};
    return {poisoned<T>((rows + 1) * stride), rows, cols, stride};
  }

  // Laid out like blank(). The last `padding_rows` are NaN.
  Matrix<Bf16> input(int32_t rows, int32_t cols, Range range = {}, int32_t padding_rows = 0);

  template <typename T = Bf16>
  Matrix<T> output(const std::string& name, int32_t rows, int32_t cols, const Tolerance& tolerance = {}) {
    return watch_with_margins(name, blank<T>(rows, cols), tolerance);
  }

  // These values must match those of the trusted back end.
  template <typename T>
  Matrix<T> watch(const std::string& name, Matrix<T> matrix, const Tolerance& tolerance = {}) {
    watched_.push_back({name, value_type(matrix.data), bytes_of(matrix), tolerance});
    return matrix;
  }

  // For a matrix from blank() or input().
  template <typename T>
  Matrix<T> watch_with_margins(const std::string& name, Matrix<T> matrix, const Tolerance& tolerance = {}) {
    watch(name, dense_matrix(matrix.data, matrix.rows + 1, static_cast<int32_t>(matrix.stride)), tolerance);
    return matrix;
  }

  // For structs, a row each, seen as 32-bit words.
  template <typename T>
  T* watch_structs(const std::string& name, T* data, int32_t count) {
    watched_.push_back({name, ValueType::kI32, bytes_of(dense_matrix(data, count, 1)), {}});
    return data;
  }

  // For what needs no second back end, or where the contract allows many answers.
  void verify(std::function<Fault()> condition) { conditions_.push_back(std::move(condition)); }

  template <typename T>
  void verify_same_bits(const std::string& name, Matrix<T> actual, Matrix<T> expected) {
    verify_same({name, value_type(actual.data), bytes_of(actual), {}}, bytes_of(expected));
  }

  // `slack` multiplies every tolerance.
  Fault compare_with(Fixture& trusted, float slack = 1);
  // The largest error that was found, as a share of its bound.
  double worst_error() const { return worst_error_; }

 private:
  // A whole cache line, so that rows are aligned as they would be in a dense matrix.
  static constexpr int64_t kGapBytes = 128;

  struct Watched {
    std::string name;
    ValueType type;
    Matrix<const std::byte> bytes;
    Tolerance tolerance;
  };

  template <typename T>
  static Matrix<const std::byte> bytes_of(Matrix<T> matrix) {
    constexpr int32_t kBytes = sizeof(T);
    return {reinterpret_cast<const std::byte*>(matrix.data), matrix.rows, matrix.cols * kBytes, matrix.stride * kBytes};
  }

  Buffer download(const void* data, int64_t bytes);
  void verify_same(const Watched& actual, Matrix<const std::byte> expected);
  Fault compare_one(const Watched& actual, Fixture& owner, Matrix<const std::byte> expected);

  Backend& backend_;
  uint64_t draws_ = 0;
  double worst_error_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Watched> watched_;
  std::vector<std::function<Fault()>> conditions_;
};

}  // namespace moat::probe
