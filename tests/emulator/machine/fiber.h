#pragma once

#include <cstddef>
#include <span>

// Saves this context's stack pointer in `from`, and carries on in the context `to`.
extern "C" void moat_switch_fiber(void** from, void* to);

namespace moat::emulator {

// A context that will call `entry`, which must never return, on `stack`.
void* make_fiber(std::span<std::byte> stack, void (*entry)());

}  // namespace moat::emulator
