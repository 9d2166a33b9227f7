#include "emulator/machine/shared_memory.h"

#include <link.h>

#include <algorithm>

namespace moat::emulator {
namespace {

constexpr int64_t kAlignment = 128;
constexpr int64_t kMarginBytes = 4096;

std::span<std::byte> thread_local_block() {
  std::span<std::byte> block;
  const auto visit_program = [](dl_phdr_info* program, size_t /*size*/, void* found) {
    for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_TLS) continue;
      *static_cast<std::span<std::byte>*>(found) = {static_cast<std::byte*>(program->dlpi_tls_data), segment.p_memsz};
    }
    return 1;  // libraries come after it
  };
  dl_iterate_phdr(visit_program, &block);
  return block;
}

}  // namespace

SharedMemory::SharedMemory(int64_t dynamic_bytes)
    : static_(thread_local_block()), saved_(static_.begin(), static_.end()), storage_(dynamic_bytes + kMarginBytes) {
  const uintptr_t start = round_up(reinterpret_cast<uintptr_t>(storage_.data()), kAlignment);
  dynamic_ = {reinterpret_cast<std::byte*>(start), static_cast<size_t>(dynamic_bytes)};
}

SharedMemory::~SharedMemory() { std::ranges::copy(saved_, static_.begin()); }

void SharedMemory::poison() {
  std::fill_n(static_.data(), static_.size(), kPoison);
  std::fill_n(storage_.data(), storage_.size(), kPoison);
}

bool SharedMemory::holds(const void* address, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(address);
  const auto is_within = [&](std::span<std::byte> range) {
    return first >= range.data() && first + bytes <= range.data() + range.size();
  };
  return is_within(dynamic_) || is_within(static_);
}

bool SharedMemory::was_overrun() const {
  const std::byte* margin = dynamic_.data() + dynamic_.size();
  return std::any_of(margin, storage_.data() + storage_.size(), [](std::byte value) { return value != kPoison; });
}

}  // namespace moat::emulator
