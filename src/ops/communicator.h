#pragma once

#include "base/matrix.h"
#include "base/numbers.h"

namespace moat {

// One rank's place among those that share each layer.
struct Shard {
  int32_t rank = 0;
  int32_t count = 1;
};

// Collectives among the ranks that share each layer, in order on the device's stream.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual Shard shard() const = 0;

  // Sums a dense matrix in place. Every rank gets the same bits.
  virtual void all_reduce(Matrix<Bf16> values) = 0;

  // Each rank has filled own_columns(values), and gets the others'.
  template <typename T>
  void all_gather(Matrix<T> values) {
    constexpr int32_t kBytes = sizeof(T);
    gather_bytes(
        {reinterpret_cast<std::byte*>(values.data), values.rows, values.cols * kBytes, values.stride * kBytes});
  }

  // An all-reduce in two halves, between which a rank has only own_rows(values). The matrix is dense and of any size
  // under 2 GiB, and the ranks divide its rows.
  virtual void sum_own_rows(Matrix<Bf16> values) { all_reduce(values); }
  virtual void gather_rows(Matrix<Bf16> values) { all_gather(dense_matrix(values.data, 1, values.rows * values.cols)); }

  template <typename T>
  Matrix<T> own_rows(Matrix<T> values) const {
    const Shard own = shard();
    const int32_t height = values.rows / own.count;
    return values.row_range(own.rank * height, height);
  }

  template <typename T>
  Matrix<T> own_columns(Matrix<T> values) const {
    const Shard own = shard();
    const int32_t width = values.cols / own.count;
    return values.column_range(own.rank * width, width);
  }

 protected:
  virtual void gather_bytes(Matrix<std::byte> values) = 0;
};

class SingleRank final : public Communicator {
 public:
  Shard shard() const override { return {}; }
  void all_reduce(Matrix<Bf16> /*values*/) override {}

 private:
  void gather_bytes(Matrix<std::byte> /*values*/) override {}
};

}  // namespace moat
