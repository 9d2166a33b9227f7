#pragma once

#include <cstring>

#include "backend/gpu/cuda/ptx.h"

// The twin of src/backend/gpu/cuda/mbarrier.h, which documents these. Copies land as soon as they are tied to a
// barrier, so a stage that is refilled too early shows, and one that is read too early holds the last lap's values.
namespace moat::gpu {

inline void pause_warp() { emulator::pause_warp(); }

class Mbarrier {
 public:
  void init(int arrivals) { *this = Mbarrier(arrivals); }
  void arrive() { count(1, 0); }
  void arrive_expecting(int bytes) { count(1, bytes); }
  void arrive_after_cp_async() {
    cp_async_commit();
    cp_async_wait<0>();
    arrive();
  }
  void wait(int phase) const {
    while (parity_ == (phase & 1)) pause_warp();
  }

  void count(int arrivals, int bytes) {
    arrivals_left_ -= arrivals;
    bytes_left_ += bytes;
    if (arrivals_left_ < 0) emulator::fail("A barrier has too many arrivals");
    if (arrivals_left_ > 0 || bytes_left_ != 0) return;
    arrivals_left_ = arrivals_;
    parity_ ^= 1;
  }

 private:
  explicit Mbarrier(int arrivals) : arrivals_(arrivals), arrivals_left_(arrivals) {}

  int32_t bytes_left_ = 0;
  int16_t arrivals_ : 12;
  int16_t parity_ : 2 = 0;
  int16_t arrivals_left_;
};

inline void fence_async_proxy() {}

inline void stream_bytes(void* shared, const void* global, int bytes, Mbarrier& filled) {
  emulator::check_shared_16(shared);
  if ((reinterpret_cast<uintptr_t>(global) | bytes) % 16 != 0) emulator::fail("A copy is not aligned to 16 bytes");
  std::memcpy(shared, global, bytes);
  filled.count(0, -bytes);
}

inline bool is_elected() { return lane_index() == 0; }

inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const std::byte*>(pointer) - dynamic_shared());
}
template <typename T>
T* at_shared_address(uint32_t address) {
  return reinterpret_cast<T*>(dynamic_shared() + address);
}

inline void add_and_release(int32_t& counter) { ++counter; }
inline int32_t acquire(const int32_t& counter) { return counter; }

}  // namespace moat::gpu
