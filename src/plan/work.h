#pragma once

#include <array>

#include "plan/setup.h"

// A step's time is a sum of terms. Each is an ideal time, from a count and a datasheet, times a fitted factor. Since
// that is linear, one simulation gives a load's latencies as such sums, whatever the factors turn out to be.
namespace moat::plan {

enum Term {
  kKernels,       // 4 us each, for launch, ramp and drain
  kCollectives,   // 5 us each
  kNodeHops,      // 50 us for each collective or transfer that leaves a node
  kHostLaunches,  // what the host adds to prefill, which has no graphs, and to a Python engine's stages
  kSequences,     // 10 us each, for sampling and bookkeeping
  kWeightReads,   // the rest are bytes or operations over the peak rate
  kExpertReads,
  kCacheReads,   // recurrent states too
  kActivations,  // 30 passes over each row in each layer
  kProducts,
  kExpertProducts,
  kPrefillAttention,
  kDecodeAttention,
  kScaleUpBytes,
  kNodeBytes,
  kColdExperts,  // those in RAM and on disk, at the host's rates
  kTerms
};

using Factors = std::array<double, kTerms>;

// Ideal seconds.
struct Work {
  std::array<double, kTerms> terms = {};

  // this += scale * other
  Work& add(const Work& other, double scale = 1);
  double seconds(const Factors& factors) const;
};

struct Step {
  int32_t sequences = 0;  // that decode or verify
  double mean_context = 0;
  struct Chunk {
    int32_t context;
    int32_t rows;
  };
  std::vector<Chunk> chunks;
};

// Of a step's way through all the stages. `users` bounds how many data-parallel groups can be busy.
Work step_work(const Setup& setup, const Step& step, int32_t users);

}  // namespace moat::plan
