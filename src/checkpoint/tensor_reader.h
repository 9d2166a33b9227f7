#pragma once

#include "checkpoint/safetensors.h"

namespace moat {

// Reads tensors with system calls, where their mapping would take a fault for each page, and end the process if a read
// failed. Large reads pass by the page cache, as the caller keeps what is worth keeping.
class TensorReader {
 public:
  explicit TensorReader(const Checkpoint& checkpoint);
  TensorReader(const TensorReader&) = delete;
  TensorReader& operator=(const TensorReader&) = delete;
  ~TensorReader();

  // Some of a tensor's bytes, somewhere in `room`, which grows as needed. Several threads may read at once. Throws an
  // InputError that names the file.
  std::span<const std::byte> read(const StoredTensor& tensor, int64_t first_byte, int64_t bytes,
                                  std::vector<std::byte>& room) const;

 private:
  struct Shard;
  std::vector<std::unique_ptr<Shard>> shards_;
};

}  // namespace moat
