#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/types.h"

namespace moat {

struct NumaNode {
  int32_t id = kNone;  // kNone stands for the whole host
  std::vector<int32_t> processors;
};

// The processors that the calling thread may run on.
std::vector<int32_t> allowed_processors();

// The nodes that have some of `allowed`, with those alone; or the whole host, if it has one node or does not say.
// `root` is the folder that holds sys/.
std::vector<NumaNode> numa_nodes(std::span<const int32_t> allowed, const std::string& root = "");

// Both only affect speed, so a refusal is passed over.
// Keeps the calling thread on the node, and the threads that it starts.
void run_on(const NumaNode& node);
// Takes pages that have not been touched yet from the node, while it has any.
void place_on(const NumaNode& node, std::span<std::byte> memory);

}  // namespace moat
