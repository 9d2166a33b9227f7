#pragma once

#include <memory>

#include "checkpoint/kimi_config.h"
#include "model/sublayer.h"
#include "model/vocabulary.h"

namespace moat {

struct ModelOptions {
  Shard shard;
  // Layers then share expert storage in rotation, so that one GPU holds a rank.
  bool is_rehearsal = false;
  std::vector<int32_t> tapped_layers;
};

// Kimi K3 and Kimi Linear, for one rank. Making one only lays out memory; its tensors() are loaded afterwards.
class KimiModel {
 public:
  KimiModel(const KimiConfig& config, const ModelOptions& options, const Capacity& capacity, Arenas& arenas);

  const TensorTable& tensors() const { return table_; }
  const Vocabulary& vocabulary() const { return vocabulary_; }

  void forward(const Pass& pass) const;

  // After a pass: what the output head reads.
  Matrix<const Bf16> output() const { return normed_; }
  // After a pass: the residual mixtures that follow the tapped layers, side by side.
  Matrix<const Bf16> taps() const { return taps_; }
  // After a pass: the experts that each row chose in one of the layers that have them.
  Matrix<const int32_t> expert_choices(int32_t moe_layer) const { return choices_[moe_layer]; }

 private:
  // How a sublayer, or the head, reads the residual stream.
  struct Reader {
    const Bf16* mix_norm = nullptr;
    const Bf16* mix_proj = nullptr;
    const Bf16* norm = nullptr;
    Matrix<Bf16> tap;
  };
  struct Layer {
    Reader attention_reader;
    std::unique_ptr<Sublayer> attention;
    Reader feed_forward_reader;
    std::unique_ptr<Sublayer> feed_forward;
    bool opens_block = false;
  };

  Reader make_reader(const KimiConfig& config, const std::string& mixer, const std::string& norm);
  std::unique_ptr<Sublayer> make_moe(const KimiConfig& config, int32_t moe_layer, bool is_rehearsal,
                                     const SublayerSite& site);

  float epsilon_;
  TensorTable table_;
  Vocabulary vocabulary_;
  std::vector<Layer> layers_;
  Reader head_reader_;

  // The banked blocks, then the running sum, which becomes a block where it lies.
  Matrix<Bf16> bank_;
  Matrix<Bf16> normed_;
  Matrix<Bf16> delta_;
  Matrix<Bf16> taps_;
  std::vector<Matrix<int32_t>> choices_;
};

}  // namespace moat
