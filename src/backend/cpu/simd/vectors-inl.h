// Vector types and functions. Like every file in this folder, it is included by
// kernels.cpp once for each target.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Floats = hn::Vec<Full>;
constexpr Full kFull;
constexpr int kLanes = hn::MaxLanes(kFull);
constexpr int kVectorBytes = kLanes * sizeof(float);
constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

// For rows, which are multiples of 8 values, and so have no tails.
constexpr hn::CappedTag<float, 8> kShort;
constexpr int kShortLanes = hn::MaxLanes(kShort);

#define MOAT_UNROLL _Pragma("GCC unroll 16")

template <typename Tag>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const Bf16* values) {
  const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag>(), &values->bits);
  return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<uint32_t, Tag>(), bits)));
}

// As to_bf16 does.
template <typename Vector>
HWY_INLINE void store(Vector values, Bf16* out) {
  const hn::DFromV<Vector> tag;
  const hn::RebindToSigned<decltype(tag)> words;
  const hn::Rebind<int16_t, decltype(tag)> halves;
  const auto bits = hn::BitCast(words, values);
  const auto rounded =
      hn::ShiftRight<16>(bits + hn::Set(words, 0x7fff) + (hn::ShiftRight<16>(bits) & hn::Set(words, 1)));
  const auto result = hn::IfThenElse(hn::RebindMask(words, values == values), rounded, hn::Set(words, 0x7fff));
  hn::StoreU(hn::DemoteTo(halves, result), halves, reinterpret_cast<int16_t*>(out));
}

template <typename Vector>
HWY_INLINE float sum_of(Vector values) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<Vector>(), values));
}

template <typename Vector>
HWY_INLINE Vector like(Vector /*other*/, float value) {
  return hn::Set(hn::DFromV<Vector>(), value);
}

// Keeps NaN and never overflows. Tiny results are zero, since products with
// them would be subnormal, which is slow.
template <typename Vector>
HWY_INLINE Vector exp_of(Vector x) {
  const Vector low = like(x, -60);
  const Vector power = hn::Exp(hn::DFromV<Vector>(), hn::Max(hn::Min(x, like(x, 80)), low));
  return hn::IfThenElse(x == x, hn::IfThenZeroElse(x < low, power), x);
}

template <typename Vector>
HWY_INLINE Vector sigmoid_of(Vector x) {
  return like(x, 1) / (like(x, 1) + exp_of(hn::Neg(x)));
}

// Near zero the quotient loses its digits, and a series takes over.
template <typename Vector>
HWY_INLINE Vector tanh_of(Vector x) {
  const Vector series = hn::MulAdd(x * x, x * like(x, -1.0F / 3), x);
  return hn::IfThenElse(hn::Abs(x) < like(x, 0.05F), series, like(x, 1) - like(x, 2) / (exp_of(x + x) + like(x, 1)));
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
