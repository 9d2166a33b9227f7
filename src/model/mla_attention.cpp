#include "model/mla_attention.h"

namespace moat {
namespace {

// Bounds what one call must split and merge in its scratch memory.
constexpr int32_t kMaxChunksPerCall = 16;
constexpr int32_t kMaxStripedRowsPerCall = 256;

Matrix<const Bf16> rows_if_present(Matrix<const Bf16> matrix, int32_t first, int32_t count) {
  return matrix ? matrix.row_range(first, count) : matrix;
}

}  // namespace

MlaAttention::MlaAttention(const KimiConfig& config, const Striping* striping, const SublayerSite& site)
    : heads_(config.mla.heads / site.table.shard().count), has_gate_(config.mla.has_gate), striping_(striping) {
  TensorTable& table = site.table;
  const Capacity& capacity = site.capacity;
  const int32_t hidden = config.hidden;
  const int32_t query_rank = config.mla.query_rank;
  const int32_t query_width = config.mla.heads * kMlaQueryDim;
  const int32_t value_width = config.mla.heads * kMlaHeadDim;

  std::vector<TensorSpec> inputs = {site.linear("kv_a_proj_with_mqa", kMlaCacheDim, hidden, Split::kNone),
                                    query_rank > 0 ? site.linear("q_a_proj", query_rank, hidden, Split::kNone)
                                                   : site.linear("q_proj", query_width, hidden, Split::kRows)};
  if (has_gate_) inputs.push_back(site.linear("g_proj", value_width, hidden, Split::kRows));
  input_weight_ = table.stacked(inputs);
  latent_norm_ = table.vector(norm_spec(site.prefix + "kv_a_layernorm", kMlaLatentDim));
  if (query_rank > 0) {
    query_norm_ = table.vector(norm_spec(site.prefix + "q_a_layernorm", query_rank));
    query_weight_ = table.matrix(site.linear("q_b_proj", query_width, query_rank, Split::kRows));
  }
  expansion_ = table.matrix(site.linear("kv_b_proj", 2 * value_width, kMlaLatentDim, Split::kRows));
  output_weight_ = table.matrix(site.output_linear("o_proj", hidden, value_width));

  cache_ = {.type = capacity.cache_type, .pages = striping ? striping->local_page_count() : capacity.pages};
  cache_.data = site.arenas.pages.cache_array<std::byte>(cache_.pages, kPageTokens * mla_token_bytes(cache_.type),
                                                         striping != nullptr);

  projected_ = site.activations(input_weight_.rows);
  query_ = site.activations(query_weight_.rows);
  attended_ = site.activations(heads_ * kMlaHeadDim);
  log_sum_exp_ = site.activations<float>(heads_);

  Arena& workspace = site.arenas.workspace;
  const int32_t stripes = striping ? striping->view().stripe.count : 1;
  const int32_t absorbed_rows = striping ? capacity.max_stepping_rows() : capacity.max_rows();
  absorbed_query_ = workspace.matrix<Bf16>(absorbed_rows, stripes * heads_ * kMlaCacheDim);
  absorbed_out_ = workspace.matrix<Bf16>(absorbed_rows, stripes * heads_ * kMlaLatentDim);
  if (striping) stripe_log_sum_exps_ = workspace.matrix<float>(absorbed_rows, stripes * round_up(stripes * heads_, 4));

  slice_ = workspace.matrix<Bf16>(capacity.slice_tokens(), kMlaCacheDim);
  expanded_slice_ = workspace.matrix<Bf16>(capacity.slice_tokens(), expansion_.rows);
  partial_ = workspace.matrix<float>(capacity.max_prefill_rows, heads_ * kMlaHeadDim);
}

void MlaAttention::finish_loading(Device& device) const {
  const int64_t page_bytes = kPageTokens * mla_token_bytes(cache_.type);
  if (striping_) device.fill(cache_.data + striping_->view().zero_page * page_bytes, page_bytes, std::byte{0});
}

void MlaAttention::run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const {
  const Matrix<Bf16> projected = projected_.top(input.rows);
  pass.ops.linear({.input = input, .weight = input_weight_, .out = projected});

  Matrix<Bf16> query = projected.column_range(kMlaCacheDim, query_weight_ ? query_weight_.cols : heads_ * kMlaQueryDim);
  const Matrix<Bf16> gate =
      has_gate_ ? projected.column_range(kMlaCacheDim + query.cols, heads_ * kMlaHeadDim) : Matrix<Bf16>{};
  pass.ops.mla_store({.rows = striping_ ? striping_->view().local_rows : pass.batch.rows,
                      .key_value = projected.column_range(0, kMlaCacheDim),
                      .latent_norm = latent_norm_,
                      .query = query_weight_ ? query : Matrix<Bf16>{},
                      .query_norm = query_norm_,
                      .cache = cache_});
  if (query_weight_) {
    pass.ops.linear({.input = query, .weight = query_weight_, .out = query_.top(input.rows)});
    query = query_.top(input.rows);
  }

  const std::span<const Sequence> chunks = pass.batch.chunks;
  const int32_t most_absorbed_rows = striping_ ? 0 : kMlaMaxAbsorbedRows;
  const auto short_chunks = static_cast<int32_t>(
      std::ranges::count_if(chunks, [&](const Sequence& chunk) { return chunk.rows <= most_absorbed_rows; }));
  attend_absorbed(pass, short_chunks, query, gate);
  for (const Sequence& chunk : chunks.subspan(short_chunks)) attend_expanded(pass, chunk, query, gate);

  pass.ops.linear({.input = attended_.top(input.rows), .weight = output_weight_, .out = out});
}

void MlaAttention::attend_absorbed(const Pass& pass, int32_t chunk_count, Matrix<const Bf16> query,
                                   Matrix<const Bf16> gate) const {
  const Batch& batch = pass.batch;
  const auto row_of_chunk = [&](int32_t index) {
    return index < std::ssize(batch.chunks) ? batch.chunks[index].first_row : batch.row_count;
  };
  const int32_t rows = row_of_chunk(chunk_count);
  if (rows == 0) return;

  const Matrix<Bf16> absorbed = absorbed_query_.top(rows);
  const Matrix<Bf16> latent = absorbed_out_.top(rows);
  const auto attend = [&](Sequences sequences, int32_t first_row, int32_t end_row) {
    pass.ops.mla_attend({sequences, first_row, end_row - first_row, heads_, absorbed, cache_, batch.page_table, latent,
                         log_sum_exp_.top(rows)});
  };
  pass.ops.mla_absorb({heads_, query.top(rows), expansion_.data, pass.stripe_ranks.own_columns(absorbed)});
  if (striping_) {
    attend_stripe(pass, absorbed, latent);
  } else if (batch.stepping.count > 0) {
    attend(batch.stepping, 0, batch.stepping_rows);
  }
  for (int32_t first = 0; first < chunk_count; first += kMaxChunksPerCall) {
    const int32_t count = std::min(kMaxChunksPerCall, chunk_count - first);
    attend(batch.device_chunks(first, count), row_of_chunk(first), row_of_chunk(first + count));
  }
  pass.ops.mla_output({heads_, pass.stripe_ranks.own_columns(latent), expansion_.data, rows_if_present(gate, 0, rows),
                       attended_.top(rows)});
}

void MlaAttention::attend_stripe(const Pass& pass, Matrix<Bf16> query, Matrix<Bf16> latent) const {
  const StripeBatchArgs& view = striping_->view();
  const int32_t heads = heads_ * view.stripe.count;
  const Matrix<float> log_sum_exps = stripe_log_sum_exps_.top(query.rows);
  pass.stripe_ranks.all_gather(query);
  for (int32_t first = 0; first < query.rows; first += kMaxStripedRowsPerCall) {
    const int32_t count = std::min(kMaxStripedRowsPerCall, query.rows - first);
    pass.ops.mla_attend({{view.row_sequences + first, count, 1},
                         first,
                         count,
                         heads,
                         query,
                         cache_,
                         view.local_pages,
                         latent,
                         pass.stripe_ranks.own_columns(log_sum_exps).column_range(0, heads)});
  }
  pass.stripe_ranks.all_gather(log_sum_exps);
  pass.ops.weigh_stripe({view.stripe, view.holders, log_sum_exps, latent});
  pass.stripe_ranks.all_reduce(latent);
}

void MlaAttention::attend_expanded(const Pass& pass, const Sequence& chunk, Matrix<const Bf16> query,
                                   Matrix<const Bf16> gate) const {
  const int32_t tokens = chunk.context + chunk.rows;
  const PageTable pages = striping_ ? PageTable(striping_->view().local_pages) : pass.batch.page_table;
  for (int32_t first = 0; first < tokens; first += slice_.rows) {
    const Matrix<Bf16> slice = slice_.top(std::min(slice_.rows, tokens - first));
    const Matrix<Bf16> expanded = expanded_slice_.top(slice.rows);
    pass.ops.mla_gather({cache_, pages.row(chunk.slot), first, slice});
    pass.stripe_ranks.all_reduce(slice);  // each token is zeros on all ranks but one
    pass.ops.linear({.input = slice.column_range(0, kMlaLatentDim), .weight = expansion_, .out = expanded});
    pass.ops.mla_attend_slice({.heads = heads_,
                               .query = query.row_range(chunk.first_row, chunk.rows),
                               .query_position = chunk.context,
                               .key_value = expanded,
                               .shared_key = slice.column_range(kMlaLatentDim, kMlaSharedDim),
                               .key_position = first,
                               .partial = partial_.top(chunk.rows),
                               .log_sum_exp = log_sum_exp_.row_range(chunk.first_row, chunk.rows),
                               .gate = rows_if_present(gate, chunk.first_row, chunk.rows),
                               .out = attended_.row_range(chunk.first_row, chunk.rows)});
  }
}

}  // namespace moat
