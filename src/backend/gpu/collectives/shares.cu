#include "backend/gpu/collectives/shares.h"
#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 256;

// A thread for each word of a share, and a row of blocks for each share from `first_rank` on.
template <typename Word>
__global__ void move_shares_kernel(Matrix<std::byte> values, int32_t row_words, int32_t first_rank, Word* shares,
                                   bool packs) {
  begin_kernel();
  const int64_t share_words = int64_t{values.rows} * row_words;
  const int64_t word = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (word >= share_words) return;
  const int64_t rank = first_rank + blockIdx.y;
  Word& spread = reinterpret_cast<Word*>(values.row(word / row_words))[rank * row_words + word % row_words];
  Word& packed = shares[rank * share_words + word];
  (packs ? packed : spread) = packs ? spread : packed;
}

template <typename Word>
void move_shares(const Gpu& gpu, Matrix<std::byte> values, Shard shard, std::byte* shares, bool packs) {
  const int32_t row_words = values.cols / shard.count / static_cast<int32_t>(sizeof(Word));
  const auto blocks = static_cast<int32_t>(ceil_div(int64_t{values.rows} * row_words, kThreads));
  launch(gpu, move_shares_kernel<Word>, {.grid = {blocks, packs ? 1 : shard.count}, .block = {kThreads}}, values,
         row_words, packs ? shard.rank : 0, reinterpret_cast<Word*>(shares), packs);
}

auto widest_move(Matrix<std::byte> values, Shard shard) {
  return has_vector_shares(values, shard.count) ? move_shares<uint4> : move_shares<uint8_t>;
}

}  // namespace

void pack_own_share(const Gpu& gpu, Matrix<std::byte> values, Shard shard, std::byte* shares) {
  widest_move(values, shard)(gpu, values, shard, shares, /*packs=*/true);
}

void unpack_shares(const Gpu& gpu, Matrix<std::byte> values, Shard shard, std::byte* shares) {
  widest_move(values, shard)(gpu, values, shard, shares, /*packs=*/false);
}

}  // namespace moat::gpu
