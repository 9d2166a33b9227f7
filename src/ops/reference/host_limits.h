#pragma once

#include <cstdint>
#include <string>

// What this process may use of its machine, within the limits of its control groups (version 1 or 2). `root` is the
// folder that holds proc/ and sys/.
namespace moat {

struct HostMemory {
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // cached files count as free
};

HostMemory host_memory(const std::string& root = "");

// The processors that it may run on, or its quota of them, rounded up, if that is less.
int host_processors(const std::string& root = "");

}  // namespace moat
