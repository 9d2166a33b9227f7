#pragma once

#include <optional>
#include <vector>

#include "ops/probe/case.h"

// What the benchmark times: the shapes of one TP8 rank of K3.
namespace moat::bench {

inline constexpr int32_t kHidden = 7168;
inline constexpr int32_t kHeads = 12;
inline constexpr int32_t kPrefillRows = 8192;

struct BenchRow {
  probe::Case subject;
  double target_microseconds = 0;  // on an H200; 0 for none
  bool has_blas_peer = false;
  // For a subject too large to check whole: a case that computes only the values that the subject watches.
  std::optional<probe::Case> sample;
};

std::vector<BenchRow> linear_rows();
std::vector<BenchRow> experts_rows();
std::vector<BenchRow> kda_rows();
std::vector<BenchRow> mla_rows();
std::vector<BenchRow> sampling_rows();
std::vector<BenchRow> small_op_rows();

}  // namespace moat::bench
