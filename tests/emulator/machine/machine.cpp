#include "emulator/machine/machine.h"

#include <array>
#include <cstring>
#include <memory>
#include <optional>

#include "base/error.h"
#include "emulator/machine/fiber.h"
#include "emulator/machine/shared_memory.h"

namespace moat::emulator {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxGridRows = 65535;
constexpr int kMaxIdleRounds = 1000;
// The odd part spreads the stacks over the cache's sets.
constexpr size_t kStackBytes = 64 * kKiB + 320;

enum class State { kReady, kPaused, kAtWarpInstruction, kAtBarrier, kExited };

struct Copy {
  void* target = nullptr;
  std::array<std::byte, 16> bytes{};
  int group = 0;
};

struct Thread {
  Index index;
  void* context = nullptr;
  State state = State::kReady;
  WarpInstruction instruction = nullptr;
  void* operands = nullptr;
  int barrier_line = 0;
  bool vote = false;
  std::vector<Copy> copies;
  int open_group = 0;
};

Index to_index(gpu::Extent extent) {
  return {static_cast<unsigned>(extent.x), static_cast<unsigned>(extent.y), static_cast<unsigned>(extent.z)};
}

Index unflatten(unsigned flat, Index size) { return {flat % size.x, flat / size.x % size.y, flat / size.x / size.y}; }

int64_t volume(gpu::Extent extent) { return int64_t{extent.x} * extent.y * extent.z; }

// The state of a launch, which the kernel's threads reach through `running`.
struct Launch {
  Kernel kernel;
  int warp_size = 0;
  SharedMemory shared;
  std::vector<Thread> threads;
  Thread* current = nullptr;
  void* scheduler = nullptr;
  BarrierVotes votes;
  bool has_waited = false;
  int idle_rounds = 0;  // of all warps, since the last warp instruction
  const char* failure = nullptr;
};

Launch* running = nullptr;

[[noreturn]] void throw_failure(const char* reason) {
  throw InternalError("{}, near thread {} of {} in block ({}, {}, {})", reason, position.thread.x,
                      running->threads.size(), position.block.x, position.block.y, position.block.z);
}

void suspend(State state) {
  running->current->state = state;
  moat_switch_fiber(&running->current->context, running->scheduler);
}

void thread_main() {
  running->kernel.run_thread(running->kernel.closure);
  suspend(State::kExited);
}

void resume(Thread& thread) {
  running->current = &thread;
  position.thread = thread.index;
  moat_switch_fiber(&running->scheduler, thread.context);
  if (running->failure != nullptr) throw_failure(running->failure);
}

// Until each lane has exited or reached a barrier, or one has paused. Returns whether one has.
bool run_warp(std::span<Thread> lanes, bool backwards) {
  std::array<void*, 64> operands{};
  for (;;) {
    WarpInstruction instruction = nullptr;
    bool is_at_barrier = false;
    bool is_paused = false;
    for (size_t step = 0; step < lanes.size(); ++step) {
      const size_t lane = backwards ? lanes.size() - 1 - step : step;
      Thread& thread = lanes[lane];
      if (thread.state == State::kReady || thread.state == State::kPaused) resume(thread);
      is_paused |= thread.state == State::kPaused;
      is_at_barrier |= thread.state == State::kAtBarrier;
      operands[lane] = nullptr;
      if (thread.state != State::kAtWarpInstruction) continue;
      if (instruction != nullptr && instruction != thread.instruction) {
        throw_failure("Lanes of a warp are at different warp instructions");
      }
      instruction = thread.instruction;
      operands[lane] = thread.operands;
    }
    if (instruction == nullptr || is_paused) return is_paused;
    if (is_at_barrier) throw_failure("Deadlock: some lanes wait for their warp, and others at a barrier");
    running->current = nullptr;
    instruction({operands.data(), static_cast<size_t>(running->warp_size)});
    running->idle_rounds = 0;
    for (Thread& thread : lanes) {
      if (thread.state == State::kAtWarpInstruction) thread.state = State::kReady;
    }
  }
}

// Returns whether any thread is left. As on a GPU, those that have exited are not waited for.
bool release_barrier() {
  std::optional<int> line;
  running->votes = {};
  for (Thread& thread : running->threads) {
    if (thread.state == State::kExited) continue;
    if (line && *line != thread.barrier_line) throw_failure("Threads of a block are at different barriers");
    line = thread.barrier_line;
    thread.state = State::kReady;
    running->votes.yes += thread.vote ? 1 : 0;
    ++running->votes.all;
  }
  return line.has_value();
}

void run_block(bool backwards) {
  static const auto stacks = std::make_unique_for_overwrite<std::byte[]>(kMaxThreads * kStackBytes);
  const std::span threads(running->threads);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = {.index = unflatten(i, position.block_size),
                  .context = make_fiber({&stacks[i * kStackBytes], kStackBytes}, thread_main)};
  }
  running->shared.poison();
  running->has_waited = false;

  const size_t warp_size = running->warp_size;
  const size_t warps = ceil_div(threads.size(), warp_size);
  bool is_any_paused = false;
  do {
    is_any_paused = false;
    for (size_t step = 0; step < warps; ++step) {
      const size_t first = (backwards ? warps - 1 - step : step) * warp_size;
      is_any_paused |= run_warp(threads.subspan(first, std::min(warp_size, threads.size() - first)), backwards);
    }
    running->idle_rounds = is_any_paused ? running->idle_rounds + 1 : 0;
    if (running->idle_rounds > kMaxIdleRounds) throw_failure("Deadlock: warps wait for one another");
  } while (is_any_paused || release_barrier());

  if (!running->has_waited) throw_failure("A block ended without waiting for the previous kernel");
  if (running->shared.was_overrun()) throw_failure("A block wrote past its dynamic shared memory");
}

}  // namespace

void run_grid(const gpu::Gpu& gpu, const gpu::LaunchShape& shape, int warp_size, Kernel kernel) {
  if (volume(shape.grid) == 0) return;
  const int64_t threads = volume(shape.block);
  ensure(threads > 0 && threads <= kMaxThreads, "A block cannot have {} threads", threads);
  ensure(shape.grid.y <= kMaxGridRows && shape.grid.z <= kMaxGridRows, "The grid is too large in y or z");
  ensure(shape.shared_bytes <= gpu.max_shared_bytes, "A block asks for {} bytes of shared memory, and the GPU has {}",
         shape.shared_bytes, gpu.max_shared_bytes);
  ensure(volume(shape.cluster) == 1, "Clusters are not emulated");

  Launch launch{kernel, warp_size, SharedMemory(shape.shared_bytes), std::vector<Thread>(threads)};
  running = &launch;
  position.block_size = to_index(shape.block);
  position.grid_size = to_index(shape.grid);
  for (int64_t block = 0; block < volume(shape.grid); ++block) {
    position.block = unflatten(block, position.grid_size);
    // A race may hide in one order of the threads, but seldom in both.
    run_block(block % 2 == 1);
  }
  running = nullptr;
}

void fail(const char* reason) {
  // An exception cannot leave a fiber.
  if (running->current != nullptr) {
    running->failure = reason;
    suspend(State::kExited);
  }
  throw_failure(reason);
}

BarrierVotes block_barrier(int source_line, bool vote) {
  running->current->barrier_line = source_line;
  running->current->vote = vote;
  suspend(State::kAtBarrier);
  return running->votes;
}

void run_with_warp(WarpInstruction instruction, void* operands) {
  running->current->instruction = instruction;
  running->current->operands = operands;
  suspend(State::kAtWarpInstruction);
}

void pause_warp() { suspend(State::kPaused); }

void note_wait_for_previous_kernel() { running->has_waited = true; }

std::byte* dynamic_shared_memory() { return running->shared.dynamic(); }

void check_shared_16(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % 16 != 0) fail("An address in shared memory is not aligned to 16 bytes");
  if (!running->shared.holds(address, 16)) fail("An address is outside shared memory");
}

void start_copy_16(void* target, const void* source) {
  check_shared_16(target);
  if (reinterpret_cast<uintptr_t>(source) % 16 != 0) fail("A copy's source is not aligned to 16 bytes");
  Copy copy{.target = target, .group = running->current->open_group};
  if (source != nullptr) std::memcpy(copy.bytes.data(), source, copy.bytes.size());
  std::fill_n(static_cast<std::byte*>(target), copy.bytes.size(), kPoison);
  running->current->copies.push_back(copy);
}

void commit_copies() { ++running->current->open_group; }

void wait_copies(int pending_groups) {
  Thread& thread = *running->current;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.open_group - pending_groups; ++copy) {
    std::memcpy(copy->target, copy->bytes.data(), copy->bytes.size());
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace moat::emulator
