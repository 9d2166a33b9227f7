// Passes over a row of logits.
HWY_BEFORE_NAMESPACE();
namespace moat::cpu::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kSpareFloats);

// Lanes past the end are minus infinity, which no bound admits and which weighs
// nothing.
HWY_INLINE Floats load_logits(Logits logits, size_t first) {
  if (HWY_LIKELY(first + kLanes <= logits.size())) return hn::LoadU(kFull, &logits[first]);
  HWY_ALIGN float padded[kLanes];
  for (size_t i = 0; i < kLanes; ++i) padded[i] = first + i < logits.size() ? logits[first + i] : -INFINITY;
  return hn::Load(kFull, padded);
}

HWY_INLINE Floats weights_of(Floats logits, Tempering tempering) {
  return exp_of((logits - like(logits, tempering.max_logit)) * like(logits, tempering.inverse_temperature));
}

float max_or_nan(Logits logits) {
  Floats largest = hn::Set(kFull, -INFINITY);
  auto all_numbers = largest == largest;
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats values = load_logits(logits, i);
    largest = hn::Max(largest, values);
    all_numbers = hn::And(all_numbers, values == values);
  }
  return hn::AllTrue(kFull, all_numbers) ? hn::GetLane(hn::MaxOfLanes(kFull, largest)) : NAN;
}

int32_t first_at_least(Logits logits, float bound) {
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kFull, load_logits(logits, i) >= hn::Set(kFull, bound));
    if (lane >= 0) return static_cast<int32_t>(i + lane);
  }
  return static_cast<int32_t>(logits.size());
}

int32_t copy_between(Logits logits, float low, float high, float* out) {
  size_t count = 0;
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats values = load_logits(logits, i);
    const auto is_inside = hn::And(values >= hn::Set(kFull, low), values <= hn::Set(kFull, high));
    if (hn::AllFalse(kFull, is_inside)) continue;
    // Compressing straight to memory is many times slower on some processors.
    hn::StoreU(hn::Compress(values, is_inside), kFull, out + count);
    count += hn::CountTrue(kFull, is_inside);
  }
  return static_cast<int32_t>(count);
}

float weigh(Logits logits, Tempering tempering, float* weights) {
  Floats total = hn::Zero(kFull);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Floats values = weights_of(load_logits(logits, i), tempering);
    hn::StoreU(values, kFull, weights + i);
    total += values;
  }
  return sum_of(total);
}

int32_t first_lucky(Logits logits, int32_t first, float min_logit, Tempering tempering, uint64_t key, float bar) {
  for (size_t i = first; i < logits.size(); i += kLanes) {
    const Floats values = load_logits(logits, i);
    const auto is_kept = values >= hn::Set(kFull, min_logit);
    if (hn::AllFalse(kFull, is_kept)) continue;
    // A lower bound on random_uniform, from its top bits, in a loop that the
    // compiler can vectorise.
    HWY_ALIGN int32_t bits[kLanes];
    for (size_t lane = 0; lane < kLanes; ++lane) bits[lane] = static_cast<int32_t>(random_bits(key, i + lane) >> 33);
    const Floats luck = hn::ConvertTo(kFull, hn::Load(hn::RebindToSigned<Full>(), bits)) * hn::Set(kFull, 0x1p-31F);
    const auto is_lucky = luck < weights_of(values, tempering) * hn::Set(kFull, bar);
    const intptr_t lane = hn::FindFirstTrue(kFull, hn::And(is_kept, is_lucky));
    if (lane >= 0) return static_cast<int32_t>(i + lane);
  }
  return static_cast<int32_t>(logits.size());
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
