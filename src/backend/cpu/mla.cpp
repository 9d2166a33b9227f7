#include "backend/cpu/attention.h"
#include "backend/cpu/panel.h"

namespace moat::cpu {
namespace {

constexpr int64_t kExpansionValues = int64_t{kMlaHeadDim} * kMlaLatentDim;
constexpr int32_t kProjectedRows = 24;

// Consecutive tokens within a page. FP8 ones are decoded into `room`.
Matrix<const Bf16> read_tokens(const Kernels& kernels, const MlaCache& cache, const int32_t* pages, int32_t position,
                               int32_t count, Bf16* room) {
  const int64_t index = int64_t{pages[position / kPageTokens]} * kPageTokens + position % kPageTokens;
  const std::byte* tokens = cache.data + index * mla_token_bytes(cache.type);
  if (cache.type == CacheType::kBf16) return dense_matrix(reinterpret_cast<const Bf16*>(tokens), count, kMlaCacheDim);
  kernels.decode_e4m3(reinterpret_cast<const E4m3*>(tokens), count * kMlaCacheDim, room);
  return dense_matrix<const Bf16>(room, count, kMlaCacheDim);
}

void store_gated(const Kernels& kernels, float* values, Matrix<const Bf16> gate, Matrix<Bf16> out, int32_t row,
                 int32_t head) {
  if (gate) kernels.apply_gate(&gate.at(row, head * kMlaHeadDim), kMlaHeadDim, values);
  kernels.narrow(values, kMlaHeadDim, &out.at(row, head * kMlaHeadDim));
}

// Calls project(head, first row, rows).
template <typename Project>
void project_heads(ThreadPool& pool, int32_t heads, int32_t rows, const Project& project) {
  const int32_t blocks = ceil_div(rows, kProjectedRows);
  const double weights = 1.0 * heads * kExpansionValues;
  pool.for_each(heads * blocks, {2 * weights, 2 * weights * rows}, [&](int32_t task) {
    const int32_t first = task % blocks * kProjectedRows;
    project(task / blocks, first, std::min(kProjectedRows, rows - first));
  });
}

class Absorbed final : public AttentionForm {
 public:
  Absorbed(const Kernels& kernels, const MlaAttendArgs& args)
      : AttentionForm(kMlaCacheDim, kMlaLatentDim, kMlaScoreScale), kernels_(kernels), args_(args) {}

  int32_t set_count() const override { return args_.sequences.count; }
  QuerySet set(int32_t index) const override { return {index, 0, args_.sequences.entries[index].rows * args_.heads}; }

  Query query(const QuerySet& set, int32_t index) const override {
    return {&args_.query.at(row(set, index), index % args_.heads * kMlaCacheDim),
            sequence(set).context + index / args_.heads + 1};
  }

  KeyPage page(const QuerySet& set, int32_t first, int32_t tokens, Bf16* room) const override {
    const auto keys = read_tokens(kernels_, args_.cache, args_.page_table.row(sequence(set).slot), first, tokens, room);
    return {keys, keys.column_range(0, kMlaLatentDim)};
  }

  void finish(const QuerySet& set, int32_t index, float* result, float log_sum_exp) const override {
    const int32_t head = index % args_.heads;
    kernels_.narrow(result, kMlaLatentDim, &args_.out.at(row(set, index), head * kMlaLatentDim));
    if (args_.log_sum_exp) args_.log_sum_exp.at(row(set, index), head) = log_sum_exp;
  }

 private:
  const Sequence& sequence(const QuerySet& set) const { return args_.sequences.entries[set.sequence]; }
  int32_t row(const QuerySet& set, int32_t index) const { return sequence(set).first_row + index / args_.heads; }

  const Kernels& kernels_;
  const MlaAttendArgs& args_;
};

class Expanded final : public AttentionForm {
 public:
  Expanded(const Kernels& kernels, const MlaAttendSliceArgs& args)
      : AttentionForm(kMlaQueryDim, kMlaHeadDim, kMlaScoreScale), kernels_(kernels), args_(args) {}

  int32_t set_count() const override { return args_.heads; }
  QuerySet set(int32_t index) const override { return {0, index, args_.query.rows}; }

  Query query(const QuerySet& set, int32_t row) const override {
    return {&args_.query.at(row, set.key_head * kMlaQueryDim),
            std::min(args_.query_position + row + 1 - args_.key_position, args_.key_value.rows)};
  }

  // Values are copied too, since rows that lie a few KiB apart would fall in
  // the same cache sets.
  KeyPage page(const QuerySet& set, int32_t first, int32_t tokens, Bf16* room) const override {
    const Matrix<Bf16> keys = dense_matrix(room, tokens, kMlaQueryDim);
    const Matrix<Bf16> values = dense_matrix(keys.row(tokens), tokens, kMlaHeadDim);
    for (int32_t i = 0; i < tokens; ++i) {
      const Bf16* own = &args_.key_value.at(first + i, set.key_head * 2 * kMlaHeadDim);
      std::copy_n(args_.shared_key.row(first + i), kMlaSharedDim, std::copy_n(own, kMlaHeadDim, keys.row(i)));
      std::copy_n(own + kMlaHeadDim, kMlaHeadDim, values.row(i));
    }
    return {keys, values};
  }

  void finish(const QuerySet& set, int32_t row, float* result, float log_sum_exp) const override {
    const int32_t head = set.key_head;
    if (!args_.is_first()) {
      log_sum_exp = merge_attention({result, kMlaHeadDim}, log_sum_exp, &args_.partial.at(row, head * kMlaHeadDim),
                                    args_.log_sum_exp.at(row, head));
    }
    if (args_.is_last()) {
      store_gated(kernels_, result, args_.gate, args_.out, row, head);
    } else {
      std::copy_n(result, kMlaHeadDim, &args_.partial.at(row, head * kMlaHeadDim));
      args_.log_sum_exp.at(row, head) = log_sum_exp;
    }
  }

 private:
  const Kernels& kernels_;
  const MlaAttendSliceArgs& args_;
};

}  // namespace

void CpuOps::mla_store(const MlaStoreArgs& args) {
  pool_.for_each(args.key_value.rows, {.flops = 200.0 * args.key_value.rows * kMlaCacheDim}, [&](int32_t row) {
    MlaStoreArgs one = args;
    one.rows = args.rows + row;
    one.key_value = args.key_value.row_range(row, 1);
    one.query = {};
    reference::mla_store(one);
    if (args.query) kernels_.rms_norm_row({args.query, args.query_norm, kMlaNormEpsilon, 0, args.query}, row);
  });
}

void CpuOps::mla_absorb(const MlaAbsorbArgs& args) {
  note("mla_absorb");
  project_heads(pool_, args.heads, args.query.rows, [&](int32_t head, int32_t first, int32_t rows) {
    alignas(64) float own_parts[kProjectedRows][kMlaHeadDim];
    alignas(64) float sums[kProjectedRows][kMlaLatentDim];
    for (int32_t i = 0; i < rows; ++i) {
      kernels_.widen(&args.query.at(first + i, head * kMlaQueryDim), kMlaHeadDim, own_parts[i]);
      std::ranges::fill(sums[i], 0.0F);
    }
    kernels_.combine(dense_matrix(&own_parts[0][0], rows, kMlaHeadDim),
                     dense_matrix(args.expansion + 2 * head * kExpansionValues, kMlaHeadDim, kMlaLatentDim),
                     dense_matrix(&sums[0][0], rows, kMlaLatentDim));
    for (int32_t i = 0; i < rows; ++i) {
      Bf16* out = &args.out.at(first + i, head * kMlaCacheDim);
      kernels_.narrow(sums[i], kMlaLatentDim, out);
      std::copy_n(&args.query.at(first + i, head * kMlaQueryDim + kMlaHeadDim), kMlaSharedDim, out + kMlaLatentDim);
    }
  });
}

void CpuOps::mla_attend(const MlaAttendArgs& args) {
  note("mla_attend");
  attend(kernels_, pool_, Absorbed(kernels_, args), Arena(all_scratch()));
}

void CpuOps::mla_output(const MlaOutputArgs& args) {
  note("mla_output");
  project_heads(pool_, args.heads, args.latent.rows, [&](int32_t head, int32_t first, int32_t rows) {
    const Bf16* latents[kProjectedRows];
    for (int32_t i = 0; i < rows; ++i) latents[i] = &args.latent.at(first + i, head * kMlaLatentDim);
    SmallPanel<kProjectedRows, kMlaLatentDim> panel;
    TaskSums<kMlaHeadDim> room;
    const Matrix<float> sums = room.matrix(rows);
    kernels_.small_product.multiply(
        panel.fill(kernels_, std::span(latents, rows), kMlaLatentDim),
        dense_matrix(args.expansion + (2 * head + 1) * kExpansionValues, kMlaHeadDim, kMlaLatentDim), sums);
    for (int32_t i = 0; i < rows; ++i) store_gated(kernels_, sums.row(i), args.gate, args.out, first + i, head);
  });
}

void CpuOps::mla_gather(const MlaGatherArgs& args) {
  pool_.for_each(args.out.rows, {.bytes = 4.0 * args.out.rows * kMlaCacheDim}, [&](int32_t row) {
    Bf16* out = args.out.row(row);
    const Bf16* token = read_tokens(kernels_, args.cache, args.pages, args.first_position + row, 1, out).data;
    if (token != out) std::copy_n(token, kMlaCacheDim, out);
  });
}

void CpuOps::mla_attend_slice(const MlaAttendSliceArgs& args) {
  note("mla_attend_slice");
  attend(kernels_, pool_, Expanded(kernels_, args), Arena(all_scratch()));
}

}  // namespace moat::cpu
