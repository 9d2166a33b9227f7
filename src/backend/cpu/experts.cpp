#include <utility>

#include "backend/cpu/panel.h"
#include "ops/scratch.h"

// Choices, each a row and one of its experts, are sorted by expert, so that an
// expert's weights are read once for all its rows. Each choice gets an inner
// row and an output row, and then a row's outputs are summed in order.
namespace moat::cpu {
namespace {

enum Part { kGate, kUp, kDown };

constexpr int32_t kMaxDownColumns = 128;

// Consecutive sorted choices of one expert.
struct Group {
  int32_t expert;
  int32_t first;
  int32_t count;
};

// For some of an op's rows, as many as scratch memory holds.
class ExpertsPass {
 public:
  ExpertsPass(const Kernels& kernels, ThreadPool& pool, const ExpertsArgs& args, Arena arena)
      : kernels_(kernels), pool_(pool), args_(args), shape_(args.shape) {
    const int32_t choices = args.ids.rows * args.ids.cols;
    places_ = arena.take_matrix<int32_t>(args.ids.rows, args.ids.cols);
    groups_ = arena.take<Group>(choices);
    jobs_ = arena.take<PanelJob>(choices);
    inputs_ = arena.take<const Bf16*>(choices);
    inner_rows_ = arena.take<const Bf16*>(choices);
    inner_ = arena.take_matrix<Bf16>(choices, shape_.inner);
    outputs_ = arena.take_matrix<Bf16>(choices, shape_.width);
    panel_memory_ = arena;
    sort_choices();
  }

  // Without the panels.
  static int64_t bytes_per_row(const ExpertsArgs& args) {
    constexpr int64_t kListBytes = sizeof(int32_t) + sizeof(Group) + sizeof(PanelJob) + 2 * sizeof(void*);
    return args.ids.cols * (kListBytes + int64_t{sizeof(Bf16)} * (args.shape.inner + args.shape.width));
  }

  void run() const {
    for (int32_t done = 0; done < group_count_;) done += run_wave({groups_ + done, groups_ + group_count_});
    pool_.for_each(args_.out.rows, {.bytes = 2.0 * choice_count_ * shape_.width},
                   [&](int32_t row) { sum_outputs(row); });
  }

 private:
  const Mxfp4Product& mxfp4_product(int32_t rows) const {
    return rows <= kStreamingRows ? kernels_.streaming_mxfp4_product : kernels_.mxfp4_product;
  }

  const PanelFormat& format(int32_t rows) const {
    return shape_.format == ExpertFormat::kBf16 ? kernels_.product.format : mxfp4_product(rows).format;
  }

  // Takes the first of these groups, as many as there is room for panels, and returns how many. A group's inner rows
  // replace its inputs in its panel.
  int32_t run_wave(std::span<const Group> groups) const {
    Arena arena = panel_memory_;
    int32_t count = 0;
    int32_t rows = 0;
    for (const Group& group : groups) {
      const PanelFormat& form = format(group.count);
      const int64_t bytes = form.bytes(group.count, std::max(shape_.width, shape_.inner));
      if (count > 0 && round_up(bytes, 64) > arena.free_bytes()) break;
      jobs_[count++] = {&form, inputs_ + group.first, {arena.take<std::byte>(bytes), group.count, shape_.width}};
      rows += group.count;
    }
    const double bytes = static_cast<double>(shape_.matrix_bytes()) * count;
    const double flops = 2.0 * static_cast<double>(shape_.matrix_values()) * rows;

    fill_panels(pool_, std::span(jobs_, count));
    const int32_t inner_tasks = shape_.inner / kTaskColumns;
    pool_.for_each(count * inner_tasks, {2 * bytes, 2 * flops}, [&](int32_t task) {
      make_inner(groups[task / inner_tasks], jobs_[task / inner_tasks].panel, task % inner_tasks * kTaskColumns);
    });

    for (int32_t i = 0; i < count; ++i) {
      jobs_[i].rows = inner_rows_ + groups[i].first;
      jobs_[i].panel.cols = shape_.inner;
    }
    fill_panels(pool_, std::span(jobs_, count));
    // Tasks of similar sizes, whether the expert is whole or a rank's slice.
    const int32_t columns = 2 * shape_.inner > shape_.width ? kTaskColumns : kMaxDownColumns;
    const int32_t down_tasks = ceil_div(shape_.width, columns);
    pool_.for_each(count * down_tasks, {bytes, flops}, [&](int32_t task) {
      make_output(groups[task / down_tasks], jobs_[task / down_tasks].panel, task % down_tasks * columns, columns);
    });
    return count;
  }

  void sort_choices() {
    std::array<int32_t, kMaxExperts> next{};
    for (int32_t row = 0; row < args_.ids.rows; ++row) {
      for (const int32_t id : std::span(args_.ids.row(row), args_.ids.cols)) {
        if (id != kNone) ++next[id];
      }
    }
    const int32_t most_rows = most_panel_rows(format(kMaxPanelRows), std::max(shape_.width, shape_.inner));
    for (int32_t expert = 0; expert < args_.expert_count; ++expert) {
      const int32_t count = std::exchange(next[expert], choice_count_);
      for (int32_t done = 0; done < count; done += most_rows) {
        groups_[group_count_++] = {expert, choice_count_ + done, std::min(most_rows, count - done)};
      }
      choice_count_ += count;
    }
    for (int32_t row = 0; row < args_.ids.rows; ++row) {
      for (int32_t i = 0; i < args_.ids.cols; ++i) {
        const int32_t id = args_.ids.at(row, i);
        const int32_t place = places_.at(row, i) = id == kNone ? kNone : next[id]++;
        if (place == kNone) continue;
        inputs_[place] = args_.input.row(row);
        inner_rows_[place] = inner_.row(place);
      }
    }
  }

  void multiply(const Group& group, Panel inputs, Part part, int32_t first_column, Matrix<float> sums) const {
    const int32_t cols = inputs.cols;
    const std::byte* expert = args_.experts[group.expert];
    const std::byte* values = expert + part * shape_.matrix_bytes();
    if (shape_.format == ExpertFormat::kBf16) {
      const Matrix<const Bf16> weight{.data = reinterpret_cast<const Bf16*>(values), .cols = cols, .stride = cols};
      kernels_.product.multiply(inputs, weight.row_range(first_column, sums.cols), sums);
    } else {
      const std::byte* scales = expert + 3 * shape_.matrix_bytes() + part * shape_.scale_bytes();
      const Mxfp4Matrix weight{.codes = reinterpret_cast<const uint8_t*>(values),
                               .scales = reinterpret_cast<const uint8_t*>(scales),
                               .cols = cols};
      mxfp4_product(inputs.rows).multiply(inputs, weight.row_range(first_column, sums.cols), sums);
    }
  }

  void make_inner(const Group& group, Panel inputs, int32_t first_column) const {
    TaskSums<kTaskColumns> gate_room;
    TaskSums<kTaskColumns> up_room;
    const Matrix<float> gates = gate_room.matrix(group.count);
    const Matrix<float> ups = up_room.matrix(group.count);
    multiply(group, inputs, kGate, first_column, gates);
    multiply(group, inputs, kUp, first_column, ups);
    for (int32_t i = 0; i < group.count; ++i) {
      kernels_.activate(args_.activation, gates.row(i), ups.row(i), kTaskColumns);
      kernels_.narrow(gates.row(i), kTaskColumns, &inner_.at(group.first + i, first_column));
    }
  }

  void make_output(const Group& group, Panel inputs, int32_t first_column, int32_t most_columns) const {
    TaskSums<kMaxDownColumns> room;
    const Matrix<float> sums =
        room.matrix(group.count).column_range(0, std::min(most_columns, shape_.width - first_column));
    multiply(group, inputs, kDown, first_column, sums);
    for (int32_t i = 0; i < group.count; ++i) {
      kernels_.narrow(sums.row(i), sums.cols, &outputs_.at(group.first + i, first_column));
    }
  }

  void sum_outputs(int32_t row) const {
    constexpr int32_t kPart = 1024;
    for (int32_t first = 0; first < shape_.width; first += kPart) {
      const int32_t count = std::min(kPart, shape_.width - first);
      alignas(64) float sums[kPart];
      std::fill_n(sums, count, 0.0F);
      for (int32_t i = 0; i < places_.cols; ++i) {
        const int32_t place = places_.at(row, i);
        if (place != kNone) kernels_.add_scaled(args_.weights.at(row, i), &outputs_.at(place, first), count, sums);
      }
      kernels_.narrow(sums, count, &args_.out.at(row, first));
    }
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  const ExpertsArgs& args_;
  const ExpertShape& shape_;
  Matrix<int32_t> places_;  // of each choice, in sorted order, which the lists below follow
  Group* groups_;
  PanelJob* jobs_;  // of one wave
  const Bf16** inputs_;
  const Bf16** inner_rows_;
  Matrix<Bf16> inner_;
  Matrix<Bf16> outputs_;
  Arena panel_memory_{std::span<std::byte>()};
  int32_t group_count_ = 0;
  int32_t choice_count_ = 0;
};

}  // namespace

void CpuOps::route(const RouteArgs& args) {
  pool_.for_each(args.logits.rows, {.flops = 1000.0 * args.logits.rows * args.logits.cols}, [&](int32_t row) {
    RouteArgs one = args;
    one.logits = args.logits.row_range(row, 1);
    one.rows = args.rows + row;
    one.ids = args.ids.row_range(row, 1);
    one.weights = args.weights.row_range(row, 1);
    reference::route(one);
  });
}

// The kernels read the checkpoint's own layout.
void CpuOps::pack_experts(const PackExpertsArgs& args) {
  const int64_t bytes = args.shape.bytes();
  pool_.for_each(args.count, {.bytes = 2.0 * args.count * static_cast<double>(bytes)},
                 [&](int32_t i) { std::copy_n(args.source + i * bytes, bytes, args.target + i * bytes); });
}

void CpuOps::experts(const ExpertsArgs& args) {
  note("experts");
  const int64_t panel_bytes = std::min(std::ssize(all_scratch()), kBaseScratchBytes) / 2;
  const int64_t fitting = (std::ssize(all_scratch()) - panel_bytes) / ExpertsPass::bytes_per_row(args);
  const auto pass_rows = static_cast<int32_t>(std::max<int64_t>(std::min<int64_t>(fitting, args.input.rows), 1));
  for (int32_t first = 0; first < args.input.rows; first += pass_rows) {
    const int32_t rows = std::min(pass_rows, args.input.rows - first);
    ExpertsArgs part = args;
    part.input = args.input.row_range(first, rows);
    part.ids = args.ids.row_range(first, rows);
    part.weights = args.weights.row_range(first, rows);
    part.out = args.out.row_range(first, rows);
    ExpertsPass(kernels_, pool_, part, Arena(all_scratch())).run();
  }
}

}  // namespace moat::cpu
