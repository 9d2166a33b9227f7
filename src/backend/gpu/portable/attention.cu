// Attention with a block for each head of each row. The block takes its keys in runs: a thread scores one key of the
// run, and then sums its own columns of the values. A key that the row may not see is never read.
#include "backend/gpu/portable/mla_cache.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 128;

// Softmax over the keys so far. A thread holds columns threadIdx.x, threadIdx.x + kThreads and so on of the values.
template <int kColumns>
struct OnlineSoftmax {
  float max_score = -INFINITY;
  float total = 0;
  float sums[kColumns] = {};

  template <typename Score, typename Value>
  __device__ void add_keys(int keys, Score score_of, Value value_of) {
    __shared__ float weights[kThreads];
    for (int first = 0; first < keys; first += kThreads) {
      const int own_key = first + threadIdx.x;
      const float score = own_key < keys ? score_of(own_key) : -INFINITY;
      const float new_max = fmaxf(max_score, block_max(score));
      weights[threadIdx.x] = fast_exp(score - new_max);
      __syncthreads();
      const float decay = fast_exp(max_score - new_max);
      max_score = new_max;
      total *= decay;
      for (float& sum : sums) sum *= decay;
      for (int i = 0; i < min(kThreads, keys - first); ++i) {
        total += weights[i];
#pragma unroll
        for (int c = 0; c < kColumns; ++c) sums[c] += weights[i] * value_of(first + i, c * kThreads + threadIdx.x);
      }
    }
  }

  __device__ float result(int c) const { return sums[c] / total; }
  __device__ float log_sum_exp() const { return max_score + logf(total); }
};

__device__ float dot_bf16(const Bf16* a, const Bf16* b, int count) {
  float sum = 0;
  for (int i = 0; i < count; i += kVectorValues) sum = dot(load_float8(a + i), load_float8(b + i), sum);
  return sum;
}

// For the kernels that read a paged cache.
LaunchShape block_per_query(const Sequences& sequences, int32_t heads) {
  return {.grid = {sequences.max_rows, heads, sequences.count}, .block = {kThreads}};
}

__global__ void mla_attend_kernel(MlaAttendArgs args) {
  constexpr int kColumns = kMlaLatentDim / kThreads;
  begin_kernel();
  const Sequence sequence = args.sequences.entries[blockIdx.z];
  const int index = blockIdx.x;
  if (sequence.slot == kNone || index >= sequence.rows) return;
  const int row = sequence.first_row + index;
  const int head = blockIdx.y;
  const int32_t* pages = args.page_table.row(sequence.slot);
  const Bf16* query = &args.query.at(row, head * kMlaCacheDim);

  OnlineSoftmax<kColumns> softmax;
  softmax.add_keys(
      sequence.context + index + 1,
      [&](int key) {
        const int32_t cache_index = cache_index_of(pages, key);
        float sum = 0;
        for (int column = 0; column < kMlaCacheDim; column += kVectorValues) {
          sum = dot(load_float8(query + column), load_cached_vector(args.cache, cache_index, column), sum);
        }
        return sum * kMlaScoreScale;
      },
      [&](int key, int column) { return load_cached(args.cache, cache_index_of(pages, key), column); });

#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    args.out.at(row, head * kMlaLatentDim + c * kThreads + threadIdx.x) = to_bf16(softmax.result(c));
  }
  if (args.log_sum_exp && threadIdx.x == 0) args.log_sum_exp.at(row, head) = softmax.log_sum_exp();
}

__global__ void mla_attend_slice_kernel(MlaAttendSliceArgs args) {
  static_assert(kThreads == kMlaHeadDim);
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  const int out_column = head * kMlaHeadDim + threadIdx.x;
  const Bf16* query = &args.query.at(row, head * kMlaQueryDim);
  const Matrix<const Bf16> key_value = args.key_value.column_range(head * 2 * kMlaHeadDim, 2 * kMlaHeadDim);

  OnlineSoftmax<1> softmax;
  if (!args.is_first()) softmax = {args.log_sum_exp.at(row, head), 1, {args.partial.at(row, out_column)}};
  __syncthreads();  // log_sum_exp is about to be overwritten
  softmax.add_keys(
      min(args.query_position + row + 1 - args.key_position, key_value.rows),
      [&](int key) {
        return kMlaScoreScale * (dot_bf16(query, key_value.row(key), kMlaHeadDim) +
                                 dot_bf16(query + kMlaHeadDim, args.shared_key.row(key), kMlaSharedDim));
      },
      [&](int key, int column) { return to_float(key_value.at(key, kMlaHeadDim + column)); });

  if (args.is_last()) {
    const float gate = args.gate ? fast_sigmoid(to_float(args.gate.at(row, out_column))) : 1.0F;
    args.out.at(row, out_column) = to_bf16(softmax.result(0) * gate);
  } else {
    args.partial.at(row, out_column) = softmax.result(0);
    if (threadIdx.x == 0) args.log_sum_exp.at(row, head) = softmax.log_sum_exp();
  }
}

__global__ void gqa_attend_kernel(GqaAttendArgs args) {
  begin_kernel();
  const Sequence sequence = args.sequences.entries[blockIdx.z];
  const int index = blockIdx.x;
  if (sequence.slot == kNone || index >= sequence.rows) return;
  const int row = sequence.first_row + index;
  const int head = blockIdx.y;
  const int kv_head = head / (args.heads / args.cache.kv_heads);
  const int dim = args.cache.head_dim;
  const float scale = rsqrtf(static_cast<float>(dim));
  const int32_t* pages = args.page_table.row(sequence.slot);
  const Bf16* query = &args.query.at(row, head * dim);

  OnlineSoftmax<1> softmax;
  softmax.add_keys(
      sequence.context + (args.causal ? index + 1 : sequence.rows),
      [&](int key) { return scale * dot_bf16(query, args.cache.key(cache_index_of(pages, key), kv_head), dim); },
      [&](int key, int column) {
        return column < dim ? to_float(args.cache.value(cache_index_of(pages, key), kv_head)[column]) : 0.0F;
      });

  if (const int column = threadIdx.x; column < dim) args.out.at(row, head * dim + column) = to_bf16(softmax.result(0));
}

}  // namespace

void PortableOps::mla_attend(const MlaAttendArgs& args) {
  note_kernel("mla_attend", "portable");
  launch(gpu(), mla_attend_kernel, block_per_query(args.sequences, args.heads), args);
}

void PortableOps::mla_attend_slice(const MlaAttendSliceArgs& args) {
  note_kernel("mla_attend_slice", "portable");
  launch(gpu(), mla_attend_slice_kernel, {.grid = {args.query.rows, args.heads}, .block = {kThreads}}, args);
}

void PortableOps::gqa_attend(const GqaAttendArgs& args) {
  note_kernel("gqa_attend", "portable");
  launch(gpu(), gqa_attend_kernel, block_per_query(args.sequences, args.heads), args);
}

}  // namespace moat::gpu
