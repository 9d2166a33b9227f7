#include "backend/cpu/attention.h"

namespace moat::cpu {
namespace {

constexpr int32_t kMaxHeadDim = 128;

// The rotation of one position, which all its heads share.
class Rotation {
 public:
  Rotation(const Kernels& kernels, const GqaStoreArgs& args, int32_t position)
      : kernels_(kernels), epsilon_(args.epsilon), dim_(args.cache.head_dim) {
    for (int32_t i = 0; i < dim_ / 2; ++i) {
      const double angle = position * args.rope.frequencies[i];
      cos_[i] = static_cast<float>(args.rope.magnitude * std::cos(angle));
      sin_[i] = static_cast<float>(args.rope.magnitude * std::sin(angle));
    }
  }

  void apply(const Bf16* head, const Bf16* norm, Bf16* out) const {
    float values[kMaxHeadDim];
    kernels_.widen(head, dim_, values);
    if (norm != nullptr) {
      float squares = 0;
      for (int32_t i = 0; i < dim_; ++i) squares += values[i] * values[i];
      const float scale = 1 / std::sqrt(squares / static_cast<float>(dim_) + epsilon_);
      for (int32_t i = 0; i < dim_; ++i) values[i] *= scale * to_float(norm[i]);
    }
    float turned[kMaxHeadDim];
    for (int32_t i = 0, half = dim_ / 2; i < half; ++i) {
      turned[i] = values[i] * cos_[i] - values[i + half] * sin_[i];
      turned[i + half] = values[i + half] * cos_[i] + values[i] * sin_[i];
    }
    kernels_.narrow(turned, dim_, out);
  }

 private:
  const Kernels& kernels_;
  float epsilon_;
  int32_t dim_;
  float cos_[kMaxHeadDim / 2];
  float sin_[kMaxHeadDim / 2];
};

class Grouped final : public AttentionForm {
 public:
  Grouped(const Kernels& kernels, const GqaAttendArgs& args)
      : AttentionForm(args.cache.head_dim, args.cache.head_dim, 1 / std::sqrt(static_cast<float>(args.cache.head_dim))),
        kernels_(kernels),
        args_(args),
        group_heads_(args.heads / args.cache.kv_heads) {}

  int32_t set_count() const override { return args_.sequences.count * args_.cache.kv_heads; }

  QuerySet set(int32_t index) const override {
    const int32_t sequence = index / args_.cache.kv_heads;
    return {sequence, index % args_.cache.kv_heads, args_.sequences.entries[sequence].rows * group_heads_};
  }

  Query query(const QuerySet& set, int32_t index) const override {
    return {head_of(args_.query, set, index),
            sequence(set).context + (args_.causal ? index / group_heads_ + 1 : sequence(set).rows)};
  }

  KeyPage page(const QuerySet& set, int32_t first, int32_t tokens, Bf16* /*room*/) const override {
    const int32_t index = args_.page_table.at(sequence(set).slot, first / kPageTokens) * kPageTokens;
    return {dense_matrix(args_.cache.key(index, set.key_head), tokens, key_dim),
            dense_matrix(args_.cache.value(index, set.key_head), tokens, key_dim)};
  }

  void finish(const QuerySet& set, int32_t index, float* result, float /*log_sum_exp*/) const override {
    kernels_.narrow(result, key_dim, head_of(args_.out, set, index));
  }

 private:
  const Sequence& sequence(const QuerySet& set) const { return args_.sequences.entries[set.sequence]; }

  template <typename T>
  T* head_of(Matrix<T> heads, const QuerySet& set, int32_t index) const {
    return &heads.at(sequence(set).first_row + index / group_heads_,
                     (set.key_head * group_heads_ + index % group_heads_) * key_dim);
  }

  const Kernels& kernels_;
  const GqaAttendArgs& args_;
  int32_t group_heads_;
};

}  // namespace

void CpuOps::gqa_store(const GqaStoreArgs& args) {
  const int32_t dim = args.cache.head_dim;
  pool_.for_each(args.key.rows, {.flops = 200.0 * args.key.rows * (args.key.cols + args.query.cols)}, [&](int32_t row) {
    const Row& place = args.rows[row];
    if (place.slot == kNone) return;
    const Rotation rotation(kernels_, args, place.position);
    for (int32_t head = 0; head < args.cache.kv_heads; ++head) {
      rotation.apply(&args.key.at(row, head * dim), args.key_norm, args.cache.key(place.cache_index, head));
      std::copy_n(&args.value.at(row, head * dim), dim, args.cache.value(place.cache_index, head));
    }
    for (int32_t column = 0; args.query && column < args.query.cols; column += dim) {
      rotation.apply(&args.query.at(row, column), args.query_norm, &args.query.at(row, column));
    }
  });
}

void CpuOps::gqa_attend(const GqaAttendArgs& args) {
  note("gqa_attend");
  attend(kernels_, pool_, Grouped(kernels_, args), Arena(all_scratch()));
}

}  // namespace moat::cpu
