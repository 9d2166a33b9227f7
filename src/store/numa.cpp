#include "store/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace moat {
namespace {

constexpr int32_t kMaxNodes = 1024;

// As in "0-3,8".
std::vector<int32_t> read_list(const std::string& path) {
  std::vector<int32_t> numbers;
  std::ifstream file(path);
  for (int32_t first = 0; file >> first; file.ignore()) {
    int32_t last = first;
    if (file.peek() == '-') file.ignore() >> last;
    for (int32_t number = first; number <= last; ++number) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

std::vector<int32_t> allowed_processors() {
  std::vector<int32_t> processors;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return processors;
  for (int32_t processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed)) processors.push_back(processor);
  }
  return processors;
}

std::vector<NumaNode> numa_nodes(std::span<const int32_t> allowed, const std::string& root) {
  const std::string folder = root + "/sys/devices/system/node/";
  const std::vector<int32_t> ids = read_list(folder + "online");
  std::vector<NumaNode> nodes;
  for (const int32_t id : ids) {
    NumaNode node{id, read_list(folder + "node" + std::to_string(id) + "/cpulist")};
    std::erase_if(node.processors, [&](int32_t processor) { return std::ranges::count(allowed, processor) == 0; });
    if (!node.processors.empty() && id < kMaxNodes) nodes.push_back(std::move(node));
  }
  if (ids.size() <= 1 || nodes.empty()) return {NumaNode{}};
  return nodes;
}

void run_on(const NumaNode& node) {
  if (node.id == kNone) return;
  cpu_set_t processors;
  CPU_ZERO(&processors);
  for (const int32_t processor : node.processors) CPU_SET(processor, &processors);
  sched_setaffinity(0, sizeof(processors), &processors);
}

void place_on(const NumaNode& node, std::span<std::byte> memory) {
  if (node.id == kNone) return;
  std::array<uint64_t, kMaxNodes / 64> mask{};
  mask[node.id / 64] = uint64_t{1} << node.id % 64;
  // The kernel reads one bit fewer than it is told of.
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, mask.data(), kMaxNodes + 1UL, 0);
}

}  // namespace moat
