#include "ops/reference/kda_walk.h"
#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

Vector unit(Vector values) {
  const double scale = 1 / std::sqrt(dot(values, values) + 1e-6);
  for (double& value : values) value *= scale;
  return values;
}

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

struct Head {
  const KdaWeights& weights;
  int32_t heads;
  int32_t head;

  Vector convolved(int part, const KdaToken& token, const KdaState& state) const {
    Vector out(kKdaDim);
    for (int channel = 0; channel < kKdaDim; ++channel) {
      const float* taps = weights.conv + ((part * heads + head) * kKdaDim + channel) * kKdaTaps;
      double sum = double{taps[kKdaTaps - 1]} * to_float(token.qkv[part][channel]);
      for (int tap = 0; tap < kKdaTaps - 1; ++tap)
        sum += double{taps[tap]} * to_float(state.window[tap][part][channel]);
      out[channel] = sum * logistic(sum);
    }
    return out;
  }

  Vector decays(const KdaToken& token) const {
    const Vector input = widen(token.decay_input, kKdaDim);
    const double rate = std::exp(double{weights.a_log[head]});
    Vector out(kKdaDim);
    for (int channel = 0; channel < kKdaDim; ++channel) {
      const int32_t index = head * kKdaDim + channel;
      const double f = dot(input, weights.decay_weight + index * kKdaDim) + weights.decay_bias[index];
      out[channel] = std::exp(weights.decay_bound < 0 ? weights.decay_bound * logistic(rate * f) : -rate * softplus(f));
    }
    return out;
  }

  void operator()(const KdaToken& token, KdaState& state, const Bf16* gate, Bf16* out) const {
    const Vector query = unit(convolved(0, token, state));
    const Vector key = unit(convolved(1, token, state));
    const Vector value = convolved(2, token, state);
    const Vector decay = decays(token);
    const double beta = logistic(to_float(token.beta));
    shift_window(token, state);

    Vector error = value;
    for (int k = 0; k < kKdaDim; ++k) {
      for (int v = 0; v < kKdaDim; ++v) error[v] -= key[k] * decay[k] * state.matrix[k][v];
    }
    Vector read(kKdaDim);
    for (int k = 0; k < kKdaDim; ++k) {
      for (int v = 0; v < kKdaDim; ++v) {
        state.matrix[k][v] = static_cast<float>(decay[k] * state.matrix[k][v] + key[k] * beta * error[v]);
        read[v] += query[k] / std::sqrt(double{kKdaDim}) * state.matrix[k][v];
      }
    }
    if (out == nullptr) return;
    read = normalized(read, nullptr, weights.epsilon);
    for (int v = 0; v < kKdaDim; ++v) read[v] *= weights.out_norm[v] * logistic(to_float(gate[v]));
    store(read, out);
  }
};

}  // namespace

void kda_step(const KdaArgs& args) {
  for (const Sequence& sequence : entries(args.sequences)) {
    if (sequence.slot == kNone) continue;
    for (int32_t head = 0; head < args.heads; ++head) {
      KdaWalk(args, sequence, head).step(Head{args.weights, args.heads, head});
    }
  }
}

void kda_prefill(const KdaArgs& args) {
  for (const Sequence& sequence : entries(args.sequences)) {
    if (sequence.slot == kNone) continue;
    for (int32_t head = 0; head < args.heads; ++head) {
      KdaWalk(args, sequence, head).prefill(Head{args.weights, args.heads, head});
    }
  }
}

}  // namespace moat::reference
