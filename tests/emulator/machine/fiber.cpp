#include "emulator/machine/fiber.h"

// swapcontext makes a system call at each switch, and a test makes millions. This keeps only the registers that the
// x86-64 calling convention asks for, and jumps, since the processor would mispredict a return.
asm(R"(
  .pushsection .text
  .globl moat_switch_fiber
  .type moat_switch_fiber, @function
moat_switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

namespace moat::emulator {

void* make_fiber(std::span<std::byte> stack, void (*entry)()) {
  constexpr int kSavedRegisters = 6;
  auto** top = reinterpret_cast<void**>(stack.data() + stack.size());
  *--top = nullptr;  // the return address, where a backtrace ends
  *--top = reinterpret_cast<void*>(entry);
  return static_cast<void*>(top - kSavedRegisters);
}

}  // namespace moat::emulator
