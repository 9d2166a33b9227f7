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

// Turns `count` of a tensor's values into `type`.
void copy_values(const StoredTensor& tensor, int64_t first, int32_t count, StoredType type, std::byte* target);
// On the device, in the checkpoint's layout.
void fill_dummy_experts(const ExpertShape& shape, int32_t count, uint64_t seed, std::byte* data, Ops& ops);

// The device memory that loading borrows while it runs, unless one expert is larger.
inline constexpr int64_t kStagingBytes = 32 * kMiB;

}  // namespace moat
