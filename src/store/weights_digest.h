#pragma once

#include <filesystem>

#include "store/sha256.h"

namespace moat {

// Of every byte of a checkpoint's config and, if `has_weights`, of its shards, wherever they lie. A large checkpoint
// takes minutes, so each file's digest is remembered in `memo` until the file changes. Processes that share the memo
// take turns. Throws an InputError if a file cannot be read.
Digest digest_checkpoint(const std::filesystem::path& folder, bool has_weights, const std::filesystem::path& memo);

}  // namespace moat
