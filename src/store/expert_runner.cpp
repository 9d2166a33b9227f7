#include "store/expert_runner.h"

#include <algorithm>

namespace moat {
namespace {

// Where the lists lie. Kernels may read each in whole vectors.
struct Lists {
  static constexpr int64_t kAlignment = 16;

  Lists(int64_t jobs, int64_t outputs)
      : rows_offset(round_up(jobs * int64_t{sizeof(void*)}, kAlignment)),
        ids_offset(rows_offset + round_up(outputs * int64_t{sizeof(int32_t)}, kAlignment)),
        bytes(2 * ids_offset - rows_offset) {}

  static const std::byte** weights(std::byte* base) { return reinterpret_cast<const std::byte**>(base); }
  int32_t* rows(std::byte* base) const { return reinterpret_cast<int32_t*>(base + rows_offset); }
  int32_t* ids(std::byte* base) const { return reinterpret_cast<int32_t*>(base + ids_offset); }

  int64_t rows_offset;
  int64_t ids_offset;
  int64_t bytes;
};

int64_t most_list_bytes(const ExpertSet& set, int64_t max_rows) {
  return Lists(kMaxExperts, max_rows * set.chosen).bytes;
}

}  // namespace

ExpertRunner::ExpertRunner(Device& device, Ops& ops, const ExpertSet& set, int32_t max_rows)
    : device_(device),
      ops_(ops),
      shape_(set.shape),
      max_rows_(max_rows),
      lists_(device.allocate(most_list_bytes(set, max_rows))),
      ones_(device.allocate(max_rows * int64_t{sizeof(float)})),
      gathered_(device.allocate(max_rows * int64_t{sizeof(Bf16)} * shape_.width)) {
  const std::vector<float> ones(max_rows, 1);
  device.upload(ones_.data(), std::as_bytes(std::span(ones)));
}

int64_t ExpertRunner::device_bytes(const ExpertSet& set, int32_t max_rows) {
  return most_list_bytes(set, max_rows) + max_rows * (int64_t{sizeof(float)} + int64_t{sizeof(Bf16)} * set.shape.width);
}

void ExpertRunner::prepare(std::span<const ExpertJob> jobs) {
  const Lists lists(std::ssize(jobs), count_rows(jobs));
  host_lists_.resize(lists.bytes);
  std::byte* base = host_lists_.data();
  pieces_.assign(1, {});
  for (int32_t index = 0, done = 0; const ExpertJob& job : jobs) {
    const auto rows = static_cast<int32_t>(job.rows.size());
    if (pieces_.back().rows + rows > max_rows_) pieces_.push_back({.first_job = index, .first_row = done});
    Lists::weights(base)[index++] = job.weights;
    std::ranges::copy(job.rows, lists.rows(base) + done);
    std::fill_n(lists.ids(base) + done, rows, pieces_.back().jobs++);
    pieces_.back().rows += rows;
    done += rows;
  }
  device_.upload(lists_.data(), host_lists_);
}

void ExpertRunner::run(Matrix<const Bf16> input, Activation activation, Matrix<Bf16> out) {
  const Piece& last = pieces_.back();
  const Lists lists(last.first_job + last.jobs, last.first_row + last.rows);
  std::byte* base = lists_.data();
  for (const auto& [first_job, jobs, first_row, rows] : pieces_) {
    if (rows == 0) continue;
    const Matrix<Bf16> gathered = dense_matrix(gathered_.data<Bf16>(), rows, shape_.width);
    ops_.gather_rows({.table = input, .ids = dense_matrix(lists.rows(base) + first_row, rows, 1), .out = gathered});
    ops_.experts({.input = gathered,
                  .ids = dense_matrix(lists.ids(base) + first_row, rows, 1),
                  .weights = dense_matrix(ones_.data<float>(), rows, 1),
                  .shape = shape_,
                  .experts = Lists::weights(base) + first_job,
                  .expert_count = jobs,
                  .activation = activation,
                  .out = out.row_range(first_row, rows)});
  }
}

}  // namespace moat
