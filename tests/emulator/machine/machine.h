#pragma once

#include <span>

#include "backend/gpu/gpu.h"

// Runs a kernel on the CPU: blocks one after another, and a fiber for each thread. A warp runs alone until it meets a
// barrier, and a lane until it needs its warp, so a missing barrier gives a wrong result every time. A broken rule
// makes the launch throw an InternalError.
namespace moat::emulator {

struct Index {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

struct Position {
  Index thread;
  Index block;
  Index block_size;
  Index grid_size;
};

// Of the thread that is running. Kernels expect it as a global.
inline Position position;

struct Kernel {
  void (*run_thread)(const void* closure) = nullptr;
  const void* closure = nullptr;
};

void run_grid(const gpu::Gpu& gpu, const gpu::LaunchShape& shape, int warp_size, Kernel kernel);

// The rest is for the thread that is running.

[[noreturn]] void fail(const char* reason);

struct BarrierVotes {
  int yes = 0;
  int all = 0;
};
BarrierVotes block_barrier(int source_line, bool vote);

// Gets every lane's operands, with null for lanes that have exited, and leaves the results in them.
using WarpInstruction = void (*)(std::span<void* const> lanes);
void run_with_warp(WarpInstruction instruction, void* operands);

// Lets the block's other warps run, for a lane that waits on them. The launch fails if they only ever do the same.
void pause_warp();

void note_wait_for_previous_kernel();

std::byte* dynamic_shared_memory();
// Fails unless this is an aligned piece of the block's shared memory.
void check_shared_16(const void* address);

// The target holds NaN from now until the wait that covers the copy. A null source gives zeros.
void start_copy_16(void* target, const void* source);
void commit_copies();
void wait_copies(int pending_groups);

}  // namespace moat::emulator
