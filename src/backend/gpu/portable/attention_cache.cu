// Ops that put tokens into an attention cache, or copy them out.
#include "backend/gpu/portable/mla_cache.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kMlaStoreThreads = 192;  // a vector each of K3's low-rank query
constexpr int kGatherThreads = 256;
constexpr int kTokenVectors = kMlaCacheDim / kVectorValues;
constexpr int kGqaStoreThreads = 64;  // a pair each of the widest head

__device__ Float8 normalized(Float8 values, float scale, const Float8& weights) {
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) values[i] *= scale * weights[i];
  return values;
}

__device__ void cache_token(const MlaStoreArgs& args) {
  const int column = threadIdx.x * kVectorValues;
  const bool is_latent = column < kMlaLatentDim;
  const uint4 weights = is_latent ? load16(args.latent_norm + column) : uint4{};
  begin_kernel();
  const Row row = args.rows[blockIdx.x];
  Float8 values = column < kMlaCacheDim ? load_float8(&args.key_value.at(blockIdx.x, column)) : Float8{};
  const float scale = rsqrtf(block_sum(is_latent ? dot(values, values) : 0.0F) / kMlaLatentDim + kMlaNormEpsilon);
  if (is_latent) values = normalized(values, scale, unpack_bf16(weights));
  if (row.slot != kNone && column < kMlaCacheDim) store_cached_vector(args.cache, row.cache_index, column, values);
}

__device__ void normalize_query(const MlaStoreArgs& args) {
  constexpr int kStep = kMlaStoreThreads * kVectorValues;
  const int first = threadIdx.x * kVectorValues;
  uint4 weights = first < args.query.cols ? load16(args.query_norm + first) : uint4{};
  begin_kernel();
  const int32_t slot = args.rows[blockIdx.x].slot;
  Bf16* query = args.query.row(blockIdx.x);
  float squares = 0;
  for (int column = first; column < args.query.cols; column += kStep) {
    const Float8 values = load_float8(query + column);
    squares = dot(values, values, squares);
  }
  const float scale = rsqrtf(block_sum(squares) / args.query.cols + kMlaNormEpsilon);
  if (slot == kNone) return;
  for (int column = first; column < args.query.cols; column += kStep) {
    if (column != first) weights = load16(args.query_norm + column);
    store_float8(query + column, normalized(load_float8(query + column), scale, unpack_bf16(weights)));
  }
}

// A row has two blocks, so that neither norm waits for the other.
__global__ void mla_store_kernel(MlaStoreArgs args) {
  if (blockIdx.y == 0) {
    cache_token(args);
  } else {
    normalize_query(args);
  }
}

__global__ void mla_gather_kernel(MlaGatherArgs args) {
  begin_kernel();
  const int vector = blockIdx.x * kGatherThreads + threadIdx.x;
  const int row = vector / kTokenVectors;
  const int column = vector % kTokenVectors * kVectorValues;
  if (row >= args.out.rows) return;
  const int32_t cache_index = cache_index_of(args.pages, args.first_position + row);
  store_float8(&args.out.at(row, column), load_cached_vector(args.cache, cache_index, column));
}

// The whole block calls it. `to` may be `from`.
__device__ void rotate_head(const GqaStoreArgs& args, int32_t position, const Bf16* from, const Bf16* norm, Bf16* to) {
  constexpr double kTurn = 6.283185307179586;
  const int low = threadIdx.x;
  const int high = low + args.cache.head_dim / 2;
  const bool has_pair = high < args.cache.head_dim;
  float first = has_pair ? to_float(from[low]) : 0.0F;
  float second = has_pair ? to_float(from[high]) : 0.0F;
  if (norm != nullptr) {
    const float scale = rsqrtf(block_sum(first * first + second * second) / args.cache.head_dim + args.epsilon);
    if (has_pair) {
      first *= scale * to_float(norm[low]);
      second *= scale * to_float(norm[high]);
    }
  }
  if (!has_pair) return;
  const double whole_angle = position * args.rope.frequencies[low];
  const auto angle = static_cast<float>(whole_angle - rint(whole_angle * (1 / kTurn)) * kTurn);
  const float cosine = cosf(angle) * args.rope.magnitude;
  const float sine = sinf(angle) * args.rope.magnitude;
  to[low] = to_bf16(first * cosine - second * sine);
  to[high] = to_bf16(second * cosine + first * sine);
}

// A block has one head of one row: the kv heads, and then the query's.
__global__ void gqa_store_kernel(GqaStoreArgs args) {
  begin_kernel();
  const Row row = args.rows[blockIdx.x];
  if (row.slot == kNone) return;
  const int dim = args.cache.head_dim;
  const int head = blockIdx.y;
  if (head >= args.cache.kv_heads) {
    Bf16* query = &args.query.at(blockIdx.x, (head - args.cache.kv_heads) * dim);
    rotate_head(args, row.position, query, args.query_norm, query);
    return;
  }
  if (const int column = threadIdx.x * kVectorValues; column < dim) {
    store16(args.cache.value(row.cache_index, head) + column, load16(&args.value.at(blockIdx.x, head * dim + column)));
  }
  rotate_head(args, row.position, &args.key.at(blockIdx.x, head * dim), args.key_norm,
              args.cache.key(row.cache_index, head));
}

}  // namespace

void PortableOps::mla_store(const MlaStoreArgs& args) {
  note_kernel("mla_store", "portable");
  launch(gpu(), mla_store_kernel, {.grid = {args.key_value.rows, args.query ? 2 : 1}, .block = {kMlaStoreThreads}},
         args);
}

void PortableOps::mla_gather(const MlaGatherArgs& args) {
  note_kernel("mla_gather", "portable");
  const int blocks = ceil_div(args.out.rows * kTokenVectors, kGatherThreads);
  launch(gpu(), mla_gather_kernel, {.grid = {blocks}, .block = {kGatherThreads}}, args);
}

void PortableOps::gqa_store(const GqaStoreArgs& args) {
  note_kernel("gqa_store", "portable");
  const int heads = args.cache.kv_heads + (args.query ? args.query.cols / args.cache.head_dim : 0);
  launch(gpu(), gqa_store_kernel, {.grid = {args.key.rows, heads}, .block = {kGqaStoreThreads}}, args);
}

}  // namespace moat::gpu
