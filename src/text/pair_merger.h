#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "base/types.h"

namespace moat {

// The loop of byte-pair encoding, with the memory that one thread reuses from piece to piece.
class PairMerger {
 public:
  // Two adjacent tokens, and the symbols from `begin` to `end` that they cover.
  struct Pair {
    TokenId left;
    TokenId right;
    int32_t begin;
    int32_t end;
  };

  void add_symbol(TokenId token) {
    const auto index = static_cast<int32_t>(parts_.size());
    parts_.push_back({.token = token, .rank = kNone, .previous = index - 1, .next = index + 1});
  }

  // Joins the adjacent pair of lowest rank, leftmost on a tie, until none is left, in O(n log n). `rank_of` gives a
  // Pair's rank or kNone, and `token_of` the token that a rank makes. Uses up the symbols.
  template <typename RankOf, typename TokenOf>
  void append_merged(const RankOf& rank_of, const TokenOf& token_of, std::vector<TokenId>& ids) {
    const auto end = static_cast<int32_t>(parts_.size());
    const auto offer_join = [&](int32_t first) {
      Part& part = parts_[first];
      part.rank =
          part.next == end ? kNone : rank_of(Pair{part.token, parts_[part.next].token, first, parts_[part.next].next});
      if (part.rank == kNone) return;
      joins_.push_back(static_cast<uint64_t>(part.rank) << 32 | first);
      std::ranges::push_heap(joins_, std::greater());
    };

    for (int32_t i = 0; i < end; ++i) offer_join(i);
    while (!joins_.empty()) {
      std::ranges::pop_heap(joins_, std::greater());
      const auto rank = static_cast<int32_t>(joins_.back() >> 32);
      const auto first = static_cast<int32_t>(joins_.back());
      joins_.pop_back();
      Part& part = parts_[first];
      if (part.rank != rank) continue;
      parts_[part.next].rank = kNone;
      part.token = token_of(rank);
      part.next = parts_[part.next].next;
      if (part.next != end) parts_[part.next].previous = first;
      offer_join(first);
      if (first != 0) offer_join(part.previous);
    }
    for (int32_t i = 0; i != end; i = parts_[i].next) ids.push_back(parts_[i].token);
    parts_.clear();
  }

 private:
  struct Part {
    TokenId token;
    int32_t rank;  // of joining it with the next part
    int32_t previous;
    int32_t next;
  };

  std::vector<Part> parts_;      // by first symbol
  std::vector<uint64_t> joins_;  // a heap of rank and first symbol, some of them stale
};

}  // namespace moat
