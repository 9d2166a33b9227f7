// One head of KDA takes in one token. Beside a layer's products this is so
// little work that prefill needs no chunks.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

using Channels = float[kKdaDim];

// Returns the sum of squares.
HWY_INLINE float convolve(const float* taps, const KdaState& state, const reference::KdaToken& token, int part,
                          Channels& out) {
  static_assert(kKdaTaps == 4);
  Floats squares = hn::Zero(kFull);
  for (int i = 0; i < kKdaDim; i += kLanes) {
    Floats tap[kKdaTaps];
    hn::LoadInterleaved4(kFull, taps + i * kKdaTaps, tap[0], tap[1], tap[2], tap[3]);
    Floats sum = tap[kKdaTaps - 1] * load(kFull, token.qkv[part] + i);
    for (int age = 0; age < kKdaTaps - 1; ++age)
      sum = hn::MulAdd(tap[age], load(kFull, state.window[age][part] + i), sum);
    sum *= sigmoid_of(sum);
    hn::StoreU(sum, kFull, out + i);
    squares = hn::MulAdd(sum, sum, squares);
  }
  return sum_of(squares);
}

template <typename Dot>
HWY_INLINE void find_decays(const KdaWeights& weights, int32_t head, const reference::KdaToken& token, Channels& out) {
  HWY_ALIGN std::byte prepared[sizeof(Channels)];
  const Panel input{prepared, 1, kKdaDim};
  const Bf16* const rows[] = {token.decay_input};
  fill_panel<Dot>(rows, 0, kKdaDim, input);
  multiply<Dot>(input, dense_matrix(weights.decay_weight + head * kKdaDim * kKdaDim, kKdaDim, kKdaDim),
                dense_matrix(out, 1, kKdaDim));
  const Floats rate = hn::Set(kFull, std::exp(weights.a_log[head]));
  for (int i = 0; i < kKdaDim; i += kLanes) {
    const Floats f = hn::LoadU(kFull, out + i) + hn::LoadU(kFull, weights.decay_bias + head * kKdaDim + i);
    const Floats log_decay =
        weights.decay_bound < 0
            ? like(f, weights.decay_bound) * sigmoid_of(rate * f)
            : hn::Neg(rate) * (hn::ZeroIfNegative(f) + hn::Log1p(kFull, exp_of(hn::Neg(hn::Abs(f)))));
    hn::StoreU(exp_of(log_decay), kFull, out + i);
  }
}

struct DeltaRule {
  HWY_ALIGN Channels query;
  HWY_ALIGN Channels key;
  HWY_ALIGN Channels value;
  HWY_ALIGN Channels decay;
  HWY_ALIGN Channels decayed_key;
  float beta;
};

// Columns of the state do not affect one another. These few are read once for
// their error, and again to correct it.
constexpr int kStripVectors = kRegisters == 32 ? 8 : 4;

HWY_INLINE void update_strip(const DeltaRule& rule, int first, KdaState& state, Channels& read) {
  Floats errors[kStripVectors];
  Floats reads[kStripVectors];
  MOAT_UNROLL
  for (int i = 0; i < kStripVectors; ++i) errors[i] = hn::Load(kFull, rule.value + first + i * kLanes);
  for (int k = 0; k < kKdaDim; ++k) {
    const Floats key = hn::Set(kFull, rule.decayed_key[k]);
    MOAT_UNROLL
    for (int i = 0; i < kStripVectors; ++i) {
      errors[i] = hn::NegMulAdd(key, hn::LoadU(kFull, state.matrix[k] + first + i * kLanes), errors[i]);
    }
  }
  MOAT_UNROLL
  for (int i = 0; i < kStripVectors; ++i) {
    errors[i] *= hn::Set(kFull, rule.beta);
    reads[i] = hn::Zero(kFull);
  }
  for (int k = 0; k < kKdaDim; ++k) {
    const Floats key = hn::Set(kFull, rule.key[k]);
    const Floats decay = hn::Set(kFull, rule.decay[k]);
    const Floats query = hn::Set(kFull, rule.query[k]);
    MOAT_UNROLL
    for (int i = 0; i < kStripVectors; ++i) {
      float* entries = state.matrix[k] + first + i * kLanes;
      const Floats updated = hn::MulAdd(key, errors[i], decay * hn::LoadU(kFull, entries));
      hn::StoreU(updated, kFull, entries);
      reads[i] = hn::MulAdd(query, updated, reads[i]);
    }
  }
  MOAT_UNROLL
  for (int i = 0; i < kStripVectors; ++i) hn::StoreU(reads[i], kFull, read + first + i * kLanes);
}

template <typename Dot>
void kda_advance(const KdaArgs& args, int32_t head, const reference::KdaToken& token, KdaState& state, const Bf16* gate,
                 Bf16* out) {
  const KdaWeights& weights = args.weights;
  const float* taps = weights.conv + head * kKdaDim * kKdaTaps;
  const int32_t part_taps = args.heads * kKdaDim * kKdaTaps;
  DeltaRule rule;
  const float query_scale = 1 / std::sqrt(kKdaDim * (convolve(taps, state, token, 0, rule.query) + 1e-6F));
  const float key_scale = 1 / std::sqrt(convolve(taps + part_taps, state, token, 1, rule.key) + 1e-6F);
  convolve(taps + 2 * part_taps, state, token, 2, rule.value);
  reference::shift_window(token, state);
  find_decays<Dot>(weights, head, token, rule.decay);
  rule.beta = sigmoid(to_float(token.beta));
  for (int i = 0; i < kKdaDim; ++i) {
    rule.query[i] *= query_scale;
    rule.key[i] *= key_scale;
    rule.decayed_key[i] = rule.key[i] * rule.decay[i];
  }

  HWY_ALIGN Channels read;
  for (int first = 0; first < kKdaDim; first += kStripVectors * kLanes) update_strip(rule, first, state, read);
  if (out == nullptr) return;

  Floats squares = hn::Zero(kFull);
  for (int i = 0; i < kKdaDim; i += kLanes)
    squares = hn::MulAdd(hn::Load(kFull, read + i), hn::Load(kFull, read + i), squares);
  const Floats scale = hn::Set(kFull, inverse_rms(sum_of(squares), kKdaDim, weights.epsilon));
  for (int i = 0; i < kKdaDim; i += kLanes) {
    const Floats normal = hn::Load(kFull, read + i) * scale * hn::LoadU(kFull, weights.out_norm + i);
    store(normal * sigmoid_of(load(kFull, gate + i)), out + i);
  }
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
