#pragma once

#include "checkpoint/draft_config.h"
#include "model/decoder.h"
#include "model/vocabulary.h"

namespace moat {

struct Proposals {
  Matrix<const TokenId> tokens;    // [sequence, proposal]
  Matrix<const float> confidence;  // likewise: logits, which lack the head's bias
};

// A DSpark draft, for one rank. Its cache shares the target's page ids, so a prefix always has both.
class DraftModel {
 public:
  DraftModel(const DraftConfig& config, Shard shard, const Capacity& capacity, Arenas& arenas);

  const DraftConfig& config() const { return config_; }
  const TensorTable& tensors() const { return table_; }
  // Call once its tensors are loaded.
  void finish_loading(Device& device);
  float confidence_bias() const { return confidence_bias_; }

  // Adds the rows of one of the target's passes to the context.
  void take_context(const Pass& pass, Matrix<const Bf16> taps) const;

  // Each sequence of the batch has a block of rows: its last token, then masks. Row j proposes the token after it,
  // drawn with the noise that the target will use there. `logits` is working space for every row.
  void propose(const Pass& pass, const Vocabulary& vocabulary, const Sampler* samplers, Matrix<float> logits) const;
  Proposals proposals(int32_t sequences) const { return {proposals_.top(sequences), confidence_.top(sequences)}; }

 private:
  DraftConfig config_;
  TensorTable table_;
  Decoder decoder_;
  Matrix<const Bf16> context_weight_;
  const Bf16* context_norm_;
  const Bf16* final_norm_;
  Matrix<const Bf16> markov_embedding_;
  Matrix<const Bf16> markov_weight_;
  Matrix<const Bf16> confidence_weight_;
  const float* confidence_bias_on_device_;
  float confidence_bias_ = 0;

  Matrix<int32_t> rows_by_offset_;  // [offset in the block, sequence]: that row of the batch

  Matrix<Bf16> features_;  // the last hidden state, then the Markov embedding of the token before
  Matrix<TokenId> proposals_;
  Matrix<float> confidence_;
};

}  // namespace moat
