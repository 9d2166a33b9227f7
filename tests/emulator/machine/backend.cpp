#include "emulator/machine/backend.h"

#include <sys/mman.h>

#include "base/error.h"
#include "ops/reference/host_device.h"

namespace moat::emulator {
namespace {

constexpr int64_t kPageBytes = 4 * kKiB;
constexpr int64_t kAlignment = 256;

int64_t usable_bytes(int64_t bytes) { return round_up(bytes, kPageBytes); }
int64_t mapped_bytes(int64_t bytes) { return usable_bytes(bytes) + 2 * kPageBytes; }
int64_t data_offset(int64_t bytes) { return kPageBytes + usable_bytes(bytes) - round_up(bytes, kAlignment); }

class GuardedDevice final : public HostDevice {
 public:
  GuardedDevice() : HostDevice({.backend = "emulator", .name = "emulated GPU", .is_gpu = true}) {}

  Buffer allocate(int64_t bytes) override {
    void* mapping = mmap(nullptr, mapped_bytes(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    auto* start = static_cast<std::byte*>(mapping);
    require(mapping != MAP_FAILED && mprotect(start + kPageBytes, usable_bytes(bytes), PROT_READ | PROT_WRITE) == 0,
            "Cannot map {} bytes", bytes);
    madvise(mapping, mapped_bytes(bytes), MADV_HUGEPAGE);  // each case poisons megabytes of scratch
    return {start + data_offset(bytes), bytes,
            [](std::byte* data, int64_t size) { munmap(data - data_offset(size), mapped_bytes(size)); }};
  }
};

}  // namespace

std::unique_ptr<Device> make_device() { return std::make_unique<GuardedDevice>(); }

}  // namespace moat::emulator
