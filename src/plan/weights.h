#pragma once

#include "plan/setup.h"

// What one rank holds of all the layers. With pipeline stages, each has its share of this.
namespace moat::plan {

// The matrices that every row is multiplied by, without the head.
struct DenseValues {
  double attention = 0;  // under data parallelism, these see only their own group's rows
  double others = 0;
};
DenseValues dense_values(const Setup& setup);

double head_bytes(const Setup& setup);
// With the padding that other engines' kernels need.
double expert_bytes(const Setup& setup);

// A DSpark draft, or else one more layer of the model.
struct Draft {
  double bytes = 0;
  double layers = 0;
  double cache_bytes_per_token = 0;
};
Draft draft_of(const Setup& setup);

// For one layer of these.
double entry_bytes(const Setup& setup, const AttentionLayers& layers);
double cache_bytes_per_token(const Setup& setup);

}  // namespace moat::plan
