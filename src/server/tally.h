#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace moat {

// A sum of shares, each of which is given back when it is destroyed. Threads may use different shares at once.
class Tally {
 public:
  class Share {
   public:
    Share() = default;
    explicit Share(const Tally& tally) : total_(tally.total_) {}
    Share(Share&& other) noexcept : total_(std::move(other.total_)), amount_(std::exchange(other.amount_, 0)) {}
    Share& operator=(Share&&) = delete;
    ~Share() { set(0); }

    int64_t amount() const { return amount_; }
    // Returns what the other shares hold.
    int64_t set(int64_t amount) {
      const int64_t before = std::exchange(amount_, amount);
      return total_ ? total_->fetch_add(amount - before) - before : 0;
    }

   private:
    std::shared_ptr<std::atomic<int64_t>> total_;
    int64_t amount_ = 0;
  };

 private:
  std::shared_ptr<std::atomic<int64_t>> total_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace moat
