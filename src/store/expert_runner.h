#pragma once

#include <vector>

#include "ops/ops.h"
#include "store/expert_job.h"
#include "store/expert_set.h"

namespace moat {

// Runs a list of experts on one device, and gives an output for each of their rows, without the router's weights. So no
// rounding depends on which experts ran together.
class ExpertRunner {
 public:
  // Of `max_rows` rows, each chosen at most set.chosen times.
  ExpertRunner(Device& device, Ops& ops, const ExpertSet& set, int32_t max_rows);
  static int64_t device_bytes(const ExpertSet& set, int32_t max_rows);

  // Sends the list to the device. The weights need not be in place yet.
  void prepare(std::span<const ExpertJob> jobs);
  // Fills the first rows of `out`, in the order of the jobs.
  void run(Matrix<const Bf16> input, Activation activation, Matrix<Bf16> out);

 private:
  // As many whole jobs as there is room to gather the rows of.
  struct Piece {
    int32_t first_job = 0;
    int32_t jobs = 0;
    int32_t first_row = 0;
    int32_t rows = 0;
  };

  Device& device_;
  Ops& ops_;
  ExpertShape shape_;
  int32_t max_rows_;
  Buffer lists_;  // the jobs' weights, then each output's row of the input, then its job within the piece
  Buffer ones_;
  Buffer gathered_;
  std::vector<std::byte> host_lists_;
  std::vector<Piece> pieces_;
};

}  // namespace moat
