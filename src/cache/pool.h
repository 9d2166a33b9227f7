#pragma once

#include <span>
#include <utility>
#include <vector>

#include "base/types.h"

namespace moat {

class Lease;

// The ids of pages, states or slots. It must outlive its leases.
class Pool {
 public:
  explicit Pool(int32_t size);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // Empty if none is free.
  Lease take();
  int32_t size() const { return static_cast<int32_t>(holders_.size()); }
  int32_t free_count() const { return static_cast<int32_t>(free_.size()); }
  // The last is taken first.
  std::span<const int32_t> free_ids() const { return free_; }

 private:
  friend class Lease;
  std::vector<int32_t> holders_;
  std::vector<int32_t> free_;
};

// A counted hold on an id, which is free again once the last copy is gone.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease& other) : pool_(other.pool_), id_(other.id_) {
    if (pool_ != nullptr) ++pool_->holders_[id_];
  }
  Lease(Lease&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), id_(std::exchange(other.id_, kNone)) {}
  Lease& operator=(Lease other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Lease() {
    if (pool_ != nullptr && --pool_->holders_[id_] == 0) pool_->free_.push_back(id_);
  }

  explicit operator bool() const { return pool_ != nullptr; }
  // kNone if empty.
  int32_t id() const { return id_; }
  bool is_sole_holder() const { return pool_ != nullptr && pool_->holders_[id_] == 1; }

 private:
  friend class Pool;
  Lease(Pool& pool, int32_t id) : pool_(&pool), id_(id) { ++pool.holders_[id]; }

  Pool* pool_ = nullptr;
  int32_t id_ = kNone;
};

}  // namespace moat
