#pragma once

#include <memory>

#include "model/gqa_attention.h"

namespace moat {

// Layers of attention and an MLP around a plain residual stream: the body of Llama, of Qwen3 and of a draft.
class Decoder {
 public:
  struct Extent {
    int32_t first_layer = 0;
    int32_t end_layer = 0;
    int32_t rows = 0;  // that run at once
  };

  Decoder(const DecoderConfig& config, Visibility visibility, Extent extent, const SublayerSite& site);

  void finish_loading(Device& device) const;

  // The last sublayer's output, then the sum of those before it. They are packed by each batch's rows, so that they
  // cross to the next stage in one piece.
  Matrix<Bf16> stream(int32_t rows) const { return stream_.top(2 * rows); }
  // Where the embedding goes, if the layers are the model's first.
  Matrix<Bf16> input(int32_t rows) const { return stream_.top(rows); }
  // What each sublayer reads. It has the site's rows, and is free between runs.
  Matrix<Bf16> normed() const { return normed_; }

  void run(const Pass& pass) const;
  // After a run: the stream under a last norm.
  void read(const Pass& pass, const Bf16* norm, Matrix<Bf16> out) const { read_stream(pass, false, norm, out); }

  // Gives every layer the keys and values of rows that will not themselves attend.
  void store_context(const Pass& pass, Matrix<const Bf16> context) const;

 private:
  struct Layer {
    const Bf16* attention_norm = nullptr;
    std::unique_ptr<GqaAttention> attention;
    const Bf16* mlp_norm = nullptr;
    std::unique_ptr<Sublayer> mlp;
  };

  void read_stream(const Pass& pass, bool starts_sum, const Bf16* norm, Matrix<Bf16> out) const;

  float epsilon_;
  bool has_first_layer_;
  std::vector<double> rope_frequencies_;
  double* rope_frequencies_on_device_;
  Matrix<Bf16> stream_;
  Matrix<Bf16> normed_;
  std::vector<Layer> layers_;
};

}  // namespace moat
