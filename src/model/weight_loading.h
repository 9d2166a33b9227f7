#pragma once

#include "model/tensor_table.h"
#include "ops/ops.h"

namespace moat {

// Throws an InputError for the first tensor that is missing or has the wrong shape or type. It reads no weights, so a
// fault in the last shard shows at once.
void check_tensors(const TensorTable& table, const Checkpoint& checkpoint);

// Reads only this rank's slices, of a checkpoint that has been checked.
void load_weights(const TensorTable& table, const Checkpoint& checkpoint, Backend& backend);

// Random weights, at a scale that keeps values finite and routing even.
void fill_dummy_weights(const TensorTable& table, Backend& backend);

// The device memory that either borrows while it runs, unless one expert is larger.
inline constexpr int64_t kStagingBytes = 32 * kMiB;

}  // namespace moat
