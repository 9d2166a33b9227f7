#pragma once

#include <cstdint>
#include <string>

namespace moat::loadgen {

// Exactly `bytes` of English sentences, in ASCII, that no model can guess. A shorter text with the same key is a prefix
// of a longer one. Repeated passages would flatter speculation.
std::string make_prose(uint64_t key, size_t bytes);

}  // namespace moat::loadgen
