// Loops over one row.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

using Shorts = hn::Vec<decltype(kShort)>;

void widen(const Bf16* values, int32_t count, float* out) {
  for (int32_t i = 0; i < count; i += kShortLanes) hn::StoreU(load(kShort, values + i), kShort, out + i);
}

void narrow(const float* values, int32_t count, Bf16* out) {
  int32_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(hn::LoadU(kFull, values + i), out + i);
  for (; i < count; ++i) out[i] = to_bf16(values[i]);
}

// `count` is a multiple of 16.
void decode_e4m3(const E4m3* values, int32_t count, Bf16* out) {
  const hn::RebindToSigned<Full> words;
  for (int32_t i = 0; i < count; i += kLanes) {
    const auto bits = hn::PromoteTo(words, hn::LoadU(hn::Rebind<uint8_t, Full>(), &values[i].bits));
    const auto magnitude = bits & hn::Set(words, 0x7f);
    const auto subnormal = hn::BitCast(words, hn::ConvertTo(kFull, magnitude) * hn::Set(kFull, 0x1p-9F));
    auto value = hn::ShiftLeft<4>(magnitude) + hn::Set(words, 120 << 7);
    value = hn::IfThenElse(magnitude < hn::Set(words, 8), hn::ShiftRight<16>(subnormal), value);
    value = hn::IfThenElse(magnitude == hn::Set(words, 0x7f), hn::Set(words, 0x7fc0), value);
    const hn::Rebind<uint16_t, Full> halves;
    hn::StoreU(hn::DemoteTo(halves, value | hn::ShiftLeft<8>(bits ^ magnitude)), halves, &out[i].bits);
  }
}

void add_scaled(float factor, const Bf16* values, int32_t count, float* sums) {
  for (int32_t i = 0; i < count; i += kShortLanes) {
    hn::StoreU(hn::MulAdd(hn::Set(kShort, factor), load(kShort, values + i), hn::LoadU(kShort, sums + i)), kShort,
               sums + i);
  }
}

HWY_INLINE Shorts soft_cap(Shorts x, float cap) { return like(x, cap) * tanh_of(x * like(x, 1 / cap)); }

void activate(Activation activation, float* gates, const float* ups, int32_t count) {
  for (int32_t i = 0; i < count; i += kShortLanes) {
    const Shorts gate = hn::LoadU(kShort, gates + i);
    const Shorts up = hn::LoadU(kShort, ups + i);
    const Shorts product =
        activation.is_capped() ? soft_cap(gate, activation.gate_cap) * soft_cap(up, activation.up_cap) : gate * up;
    hn::StoreU(product * sigmoid_of(gate), kShort, gates + i);
  }
}

void apply_gate(const Bf16* gates, int32_t count, float* values) {
  for (int32_t i = 0; i < count; i += kShortLanes) {
    hn::StoreU(hn::LoadU(kShort, values + i) * sigmoid_of(load(kShort, gates + i)), kShort, values + i);
  }
}

HWY_INLINE float inverse_rms(float squares, int32_t count, float epsilon) {
  return 1 / std::sqrt(squares / static_cast<float>(count) + epsilon);
}

void rms_norm_row(const RmsNormArgs& args, int32_t row) {
  const Bf16* input = args.input.row(row);
  Shorts squares = hn::Zero(kShort);
  for (int32_t i = 0; i < args.input.cols; i += kShortLanes) {
    squares = hn::MulAdd(load(kShort, input + i), load(kShort, input + i), squares);
  }
  const Shorts scale = hn::Set(kShort, inverse_rms(sum_of(squares), args.input.cols, args.epsilon));
  const Bf16* weight = args.weight + args.first_column;
  input += args.first_column;
  Bf16* out = args.out.row(row);
  for (int32_t i = 0, count = args.out.cols; i < count; i += kShortLanes) {
    store(load(kShort, input + i) * scale * load(kShort, weight + i), out + i);
  }
}

// One row's blocks and sum, with the share of each.
class Mixture {
 public:
  Mixture(const ResidualArgs& args, int32_t row) : count_(args.blocks + 1) {
    for (int32_t i = 0; i < args.blocks; ++i) parts_[i] = args.bank + i * args.block_stride + row * args.sum.stride;
    parts_[args.blocks] = args.sum.row(row);
    shares_[0] = 1;
    if (args.blocks == 0) return;

    for (int32_t i = 0; i < count_; ++i) shares_[i] = score(args, parts_[i]);
    const float best = *std::max_element(shares_, shares_ + count_);
    float total = 0;
    for (int32_t i = 0; i < count_; ++i) total += shares_[i] = std::exp(shares_[i] - best);
    for (int32_t i = 0; i < count_; ++i) shares_[i] /= total;
  }

  HWY_INLINE Shorts at(int32_t column) const {
    Shorts sum = hn::Zero(kShort);
    for (int32_t i = 0; i < count_; ++i) sum = hn::MulAdd(like(sum, shares_[i]), load(kShort, parts_[i] + column), sum);
    return sum;
  }

 private:
  static float score(const ResidualArgs& args, const Bf16* part) {
    Shorts squares = hn::Zero(kShort);
    Shorts dot = hn::Zero(kShort);
    for (int32_t i = 0; i < args.sum.cols; i += kShortLanes) {
      const Shorts values = load(kShort, part + i);
      squares = hn::MulAdd(values, values, squares);
      dot = hn::MulAdd(values, load(kShort, args.mix_norm + i) * load(kShort, args.mix_proj + i), dot);
    }
    return sum_of(dot) * inverse_rms(sum_of(squares), args.sum.cols, args.epsilon);
  }

  int32_t count_;
  const Bf16* parts_[kMaxBankBlocks + 1];
  float shares_[kMaxBankBlocks + 1];
};

void residual_row(const ResidualArgs& args, int32_t row) {
  const int32_t width = args.sum.cols;
  const Bf16* delta = args.delta.row(row);
  Bf16* sum = args.sum.row(row);
  if (args.starts_sum) {
    std::memmove(sum, delta, width * sizeof(Bf16));
  } else {
    for (int32_t i = 0; i < width; i += kShortLanes) store(load(kShort, sum + i) + load(kShort, delta + i), sum + i);
  }

  const Mixture mixture(args, row);
  Shorts squares = hn::Zero(kShort);
  for (int32_t i = 0; i < width; i += kShortLanes) {
    const Shorts mixed = mixture.at(i);
    squares = hn::MulAdd(mixed, mixed, squares);
    if (args.tap) store(mixed, args.tap.row(row) + i);
  }
  const Shorts scale = hn::Set(kShort, inverse_rms(sum_of(squares), width, args.epsilon));
  Bf16* out = args.out.row(row);
  for (int32_t i = 0; i < width; i += kShortLanes) store(mixture.at(i) * scale * load(kShort, args.norm + i), out + i);
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
