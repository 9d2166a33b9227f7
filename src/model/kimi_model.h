#pragma once

#include <memory>

#include "checkpoint/kimi_config.h"
#include "model/model.h"
#include "model/striping.h"
#include "model/sublayer.h"

namespace moat {

// Kimi K3 and Kimi Linear.
class KimiModel final : public Model {
 public:
  // `tapped_layers` are those whose outputs a draft reads.
  KimiModel(const KimiConfig& config, const Placement& placement, const Capacity& capacity, Arenas& arenas,
            std::span<const int32_t> tapped_layers = {});

  const TensorTable& tensors() const override { return table_; }
  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void finish_loading(Device& device) const override;
  void forward(const Pass& pass) const override;
  Matrix<const Bf16> output() const override { return normed_; }
  // The residual mixtures that follow the tapped layers.
  Matrix<const Bf16> taps() const override { return taps_; }
  std::span<const Matrix<int32_t>> expert_choices() const override { return choices_; }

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
  Layer make_layer(const KimiConfig& config, int32_t index, const Capacity& capacity, Arenas& arenas);
  std::unique_ptr<Sublayer> make_feed_forward(const KimiConfig& config, int32_t index, const SublayerSite& site);
  // Whether the ranks divide a batch's residual stream among them by row.
  bool shares_out(int32_t rows) const;

  Placement placement_;
  float epsilon_;
  TensorTable table_;
  Vocabulary vocabulary_;
  std::unique_ptr<Striping> striping_;  // null unless the MLA cache is shared out
  std::vector<Layer> layers_;
  Reader head_reader_;

  int32_t incoming_blocks_ = 0;  // banked by earlier stages
  bool receives_taps_ = false;
  bool sends_taps_ = false;

  // The last sublayer's output, the banked blocks, then the running sum, which becomes a block where it lies. They are
  // packed by the rows that this rank keeps of each batch, so that they cross to the next stage in one piece.
  Matrix<Bf16> stream_;
  Matrix<Bf16> normed_;
  Matrix<Bf16> taps_;
  std::vector<Matrix<int32_t>> choices_;
};

}  // namespace moat
