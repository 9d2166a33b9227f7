#pragma once

#include <array>
#include <cstring>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "cache/pool.h"

namespace moat {

// The pools of pages and recurrent states, and a tree of the prefixes whose data they still hold. A node is one page
// of tokens, and may have a snapshot of the state after them. Children are found by their tokens, never by a hash.
class PrefixCache {
  struct Node;

 public:
  using PageTokens = std::span<const TokenId, kPageTokens>;

  // A path from a root. None of its pages is evicted while it lives.
  class Prefix {
   public:
    Prefix() = default;
    Prefix(Prefix&& other) noexcept
        : cache_(other.cache_),
          tip_(std::exchange(other.tip_, nullptr)),
          page_count_(std::exchange(other.page_count_, 0)) {}
    Prefix& operator=(Prefix other) noexcept;
    ~Prefix();

    explicit operator bool() const { return tip_ != nullptr; }
    bool operator==(const Prefix& other) const { return tip_ == other.tip_; }
    int32_t page_count() const { return page_count_; }
    int32_t token_count() const { return page_count() * kPageTokens; }
    std::vector<int32_t> pages() const;
    std::vector<TokenId> tokens() const;
    Prefix copy() const { return {*cache_, *tip_}; }

   private:
    friend class PrefixCache;
    Prefix(PrefixCache& cache, Node& tip);
    Node& node_ending_at(int32_t tokens) const;

    PrefixCache* cache_ = nullptr;
    Node* tip_ = nullptr;
    int32_t page_count_ = 0;  // the tip's depth, which every step asks for
  };

  struct Hit {
    Prefix prefix;
    Lease snapshot;  // empty if the prefix is, or if there are no states
    // Where the tokens part from another cached prefix, if that is past the hit; otherwise 0.
    int32_t fork_tokens = 0;
  };

  // With no states, a prefix needs pages only.
  PrefixCache(int32_t pages, int32_t states) : pages_(pages), states_(states) {}

  // The longest prefix of `tokens` that has all its data.
  Hit find(const std::string& salt, std::span<const TokenId> tokens);
  // The longest prefix of `tokens` that has its pages, with the snapshot just there, if any.
  Hit match(const std::string& salt, std::span<const TokenId> tokens);
  // Adds a full page to the prefix, and returns the page that holds these tokens there: `page`, unless one was cached.
  int32_t extend(Prefix& prefix, PageTokens tokens, const Lease& page);
  // Caches the state after the first `tokens` of the prefix. A provisional one can be withdrawn until it is hit.
  void add_snapshot(const Prefix& prefix, int32_t tokens, Lease state, bool provisional);
  void withdraw_snapshot(const Prefix& prefix, int32_t tokens);
  // The prefix's data is bad from this page on, or past its last page, its snapshot is. Nothing will find that again.
  void disown(const Prefix& prefix, int32_t page);
  // Evicts every page that no prefix pins, with its snapshot, and returns how many.
  int32_t flush();

  // A free one, or else the least recently used that only the cache holds, or else an empty lease.
  Lease take_page();
  Lease take_state();
  // One for each of `others`, and equal to it modulo `stripes`, so that the same rank holds both. All or none.
  std::optional<std::vector<Lease>> take_pages_like(std::span<const int32_t> others, int32_t stripes);
  int32_t available_pages() const { return pages_.free_count() + cached_pages(); }
  bool has_available_state() const;

  const Pool& pages() const { return pages_; }
  const Pool& states() const { return states_; }
  // Held by the cache alone.
  int32_t cached_pages() const { return static_cast<int32_t>(idle_.size()); }
  int32_t cached_states() const;

 private:
  struct ByTokens {
    bool operator()(PageTokens a, PageTokens b) const { return std::memcmp(a.data(), b.data(), a.size_bytes()) < 0; }
  };

  struct Node {
    Node* parent = nullptr;
    const std::string* salt = nullptr;  // in a root only
    int32_t depth = 0;
    int32_t users = 0;  // prefixes that end here, and children that have users
    std::array<TokenId, kPageTokens> tokens = {};
    std::map<PageTokens, Node*, ByTokens> children;  // each key views its child's tokens
    Lease page;
    Lease snapshot;
    bool provisional = false;
    std::list<Node>::iterator place;
    std::list<Node*>::iterator snapshot_place;
  };

  Node& deepest_match(const std::string& salt, std::span<const TokenId> tokens);
  void pin(Node& tip);
  void unpin(Node& tip);
  void evict_oldest_page();
  void erase_if_unused(const Node& root);
  void keep_snapshot(Node& node);
  void drop_snapshot(Node& node);
  static bool has_idle_snapshot(const Node* node) { return node->snapshot.is_sole_holder(); }

  Pool pages_;
  Pool states_;
  // Nodes are owned by these flat containers, so a deep tree is freed without recursion.
  std::map<std::string, Node> roots_;
  std::list<Node> pinned_;
  // Least recently used first. A node falls idle after all its children, so the first is always a leaf.
  std::list<Node> idle_;
  std::list<Node*> snapshots_;  // least recently used first
};

}  // namespace moat
