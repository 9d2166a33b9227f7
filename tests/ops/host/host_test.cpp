#include <gtest/gtest.h>

#include "base/error.h"
#include "ops/reference/backend.h"
#include "ops/reference/host_limits.h"
#include "support/files.h"

namespace moat::test {
namespace {

class HostLimits : public testing::Test {
 protected:
  HostLimits() { put("proc/meminfo", "MemTotal: 8000 kB\nMemFree: 1000 kB\nMemAvailable: 6000 kB\n"); }

  void put(const std::string& name, std::string_view content) const {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    write_file(root_.path() / name, content);
  }
  std::pair<int64_t, int64_t> total_and_free() const {
    const HostMemory memory = host_memory(root_.path());
    return {memory.total_bytes, memory.free_bytes};
  }
  int processors() const { return host_processors(root_.path()); }

 private:
  TemporaryFolder root_;
};

using Bytes = std::pair<int64_t, int64_t>;

TEST_F(HostLimits, AreTheMachinesWhereGroupsSetNone) {
  const int unlimited = processors();
  put("proc/self/cgroup", "2:cpu,cpuacct:/\n0::/job\n");
  put("sys/fs/cgroup/job/memory.max", "max\n");
  put("sys/fs/cgroup/job/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(total_and_free(), Bytes(8000 * kKiB, 6000 * kKiB));
  EXPECT_EQ(processors(), unlimited);
}

TEST_F(HostLimits, FollowTheTightestAncestorAndCountCachedFilesAsFree) {
  put("proc/self/cgroup", "0::/pod/job\n");
  put("sys/fs/cgroup/pod/job/memory.max", "900000\n");
  put("sys/fs/cgroup/pod/memory.max", "5000\n");
  put("sys/fs/cgroup/pod/memory.current", "4000\n");
  put("sys/fs/cgroup/pod/memory.stat", "anon 3300\ninactive_file 500\nactive_file 200\n");
  put("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  EXPECT_EQ(total_and_free(), Bytes(5000, 1700));
  EXPECT_EQ(processors(), 1);
}

TEST_F(HostLimits, ReadVersionOneInAContainerThatSeesItsGroupAtTheTop) {
  put("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "6000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(total_and_free(), Bytes(5000, 0));
  EXPECT_EQ(processors(), 1);
}

TEST(HostDevice, AlignsBuffersOfEverySize) {
  const Backend backend = make_reference_backend();
  for (const int64_t bytes : {int64_t{1}, 3 * kKiB, 2 * kMiB, 5 * kMiB + 1}) {
    const Buffer buffer = backend.device->allocate(bytes);
    backend.device->fill(buffer.data(), bytes, std::byte{7});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 256, 0U);
    EXPECT_EQ(buffer.data()[bytes - 1], std::byte{7});
  }
}

TEST(HostDevice, RefusesMoreThanCanBeMapped) {
  EXPECT_THROW(make_reference_backend().device->allocate(int64_t{1} << 60), InputError);
}

}  // namespace
}  // namespace moat::test
