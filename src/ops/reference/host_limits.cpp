#include "ops/reference/host_limits.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

#include "base/types.h"

namespace moat {
namespace {

// Nothing if the file is absent or says that there is no limit, which is written "max" or -1.
std::optional<int64_t> read_number(const std::string& path, int index = 0) {
  std::ifstream file(path);
  int64_t number = 0;
  for (int i = 0; i <= index; ++i) file >> number;
  return file && number >= 0 ? std::optional(number) : std::nullopt;
}

// The number after `key`, in a file with one such pair on each line.
int64_t read_field(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string name;
    int64_t number = 0;
    if (words >> name >> number && name == key) return number;
  }
  return 0;
}

// The folders of the process's group and its ancestors, each ending in a slash. Version 2 has no controller's name.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  const std::string mount = root + "/sys/fs/cgroup/" + controller;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (; group.size() > 1 && group.front() == '/'; group.erase(group.rfind('/'))) {
      folders.push_back(mount + group + "/");
    }
    folders.push_back(mount + "/");
  }
  return folders;
}

struct MemoryFiles {
  const char* controller;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"", "memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
};

}  // namespace

HostMemory host_memory(const std::string& root) {
  const std::string summary = root + "/proc/meminfo";
  HostMemory memory{read_field(summary, "MemTotal:") * kKiB, read_field(summary, "MemAvailable:") * kKiB};
  for (const MemoryFiles& files : kMemoryFiles) {
    for (const std::string& folder : group_folders(root, files.controller)) {
      const std::optional<int64_t> limit = read_number(folder + files.limit);
      if (!limit) continue;
      const std::string stats = folder + "memory.stat";
      const int64_t cached = read_field(stats, files.active_cache) + read_field(stats, files.inactive_cache);
      const int64_t used = std::clamp<int64_t>(read_number(folder + files.usage).value_or(0) - cached, 0, *limit);
      memory.total_bytes = std::min(memory.total_bytes, *limit);
      memory.free_bytes = std::min(memory.free_bytes, *limit - used);
    }
  }
  return memory;
}

int host_processors(const std::string& root) {
  cpu_set_t allowed;
  int64_t count = std::thread::hardware_concurrency();
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) count = CPU_COUNT(&allowed);

  const auto limit_to = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period > 0) count = std::min(count, ceil_div(*quota, *period));
  };
  for (const std::string& folder : group_folders(root, "")) {
    limit_to(read_number(folder + "cpu.max", 0), read_number(folder + "cpu.max", 1));
  }
  for (const std::string& folder : group_folders(root, "cpu")) {
    limit_to(read_number(folder + "cpu.cfs_quota_us"), read_number(folder + "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

}  // namespace moat
