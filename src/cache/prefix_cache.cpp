#include "cache/prefix_cache.h"

#include <algorithm>
#include <deque>

#include "base/error.h"

namespace moat {

PrefixCache::Prefix::Prefix(PrefixCache& cache, Node& tip) : cache_(&cache), tip_(&tip), page_count_(tip.depth) {
  cache.pin(tip);
}

PrefixCache::Prefix& PrefixCache::Prefix::operator=(Prefix other) noexcept {
  std::swap(cache_, other.cache_);
  std::swap(tip_, other.tip_);
  std::swap(page_count_, other.page_count_);
  return *this;
}

PrefixCache::Prefix::~Prefix() {
  if (tip_ != nullptr) cache_->unpin(*tip_);
}

std::vector<int32_t> PrefixCache::Prefix::pages() const {
  std::vector<int32_t> ids(page_count());
  for (const Node* node = tip_; node != nullptr && node->depth > 0; node = node->parent) {
    ids[node->depth - 1] = node->page.id();
  }
  return ids;
}

std::vector<TokenId> PrefixCache::Prefix::tokens() const {
  std::vector<TokenId> tokens(token_count());
  for (const Node* node = tip_; node != nullptr && node->depth > 0; node = node->parent) {
    std::ranges::copy(node->tokens, tokens.begin() + int64_t{node->depth - 1} * kPageTokens);
  }
  return tokens;
}

PrefixCache::Node& PrefixCache::Prefix::node_ending_at(int32_t tokens) const {
  ensure(tokens > 0 && tokens <= token_count() && tokens % kPageTokens == 0,
         "no page ends at token {} of a prefix of {}", tokens, token_count());
  Node* node = tip_;
  while (node->depth > tokens / kPageTokens) node = node->parent;
  return *node;
}

PrefixCache::Node& PrefixCache::deepest_match(const std::string& salt, std::span<const TokenId> tokens) {
  auto& [root_salt, root] = *roots_.try_emplace(salt).first;
  root.salt = &root_salt;
  Node* matched = &root;
  for (; tokens.size() >= kPageTokens; tokens = tokens.subspan(kPageTokens)) {
    const auto child = matched->children.find(tokens.first<kPageTokens>());
    if (child == matched->children.end()) break;
    matched = child->second;
  }
  return *matched;
}

PrefixCache::Hit PrefixCache::match(const std::string& salt, std::span<const TokenId> tokens) {
  Node& matched = deepest_match(salt, tokens);
  if (matched.snapshot) keep_snapshot(matched);
  return {Prefix(*this, matched), matched.snapshot};
}

PrefixCache::Hit PrefixCache::find(const std::string& salt, std::span<const TokenId> tokens) {
  Node* matched = &deepest_match(salt, tokens);
  Node* usable = matched;
  while (states_.size() > 0 && !usable->snapshot && usable->depth > 0) usable = usable->parent;
  if (usable->snapshot) keep_snapshot(*usable);
  const bool forks = matched != usable && !matched->children.empty();
  return {Prefix(*this, *usable), usable->snapshot, forks ? matched->depth * kPageTokens : 0};
}

int32_t PrefixCache::extend(Prefix& prefix, PageTokens tokens, const Lease& page) {
  Node& parent = *prefix.tip_;
  auto child = parent.children.find(tokens);
  if (child == parent.children.end()) {
    const auto node = idle_.insert(idle_.end(), Node{.parent = &parent, .depth = parent.depth + 1, .page = page});
    node->place = node;
    std::ranges::copy(tokens, node->tokens.begin());
    child = parent.children.emplace(node->tokens, &*node).first;
  }
  prefix = Prefix(*this, *child->second);
  return child->second->page.id();
}

void PrefixCache::add_snapshot(const Prefix& prefix, int32_t tokens, Lease state, bool provisional) {
  Node& node = prefix.node_ending_at(tokens);
  if (node.snapshot) {
    keep_snapshot(node);
    return;
  }
  node.snapshot = std::move(state);
  node.provisional = provisional;
  node.snapshot_place = snapshots_.insert(snapshots_.end(), &node);
}

void PrefixCache::withdraw_snapshot(const Prefix& prefix, int32_t tokens) {
  Node& node = prefix.node_ending_at(tokens);
  if (node.provisional) drop_snapshot(node);
}

void PrefixCache::disown(const Prefix& prefix, int32_t page) {
  if (page == prefix.page_count()) return drop_snapshot(*prefix.tip_);
  // Others may pin it, so it stays in the tree, under tokens that no prompt has, until it is evicted.
  Node& node = prefix.node_ending_at((page + 1) * kPageTokens);
  node.parent->children.erase(node.tokens);
  node.tokens = {kNone, node.page.id()};
  node.parent->children.emplace(node.tokens, &node);
}

int32_t PrefixCache::flush() {
  const int32_t pages = cached_pages();
  while (!idle_.empty()) evict_oldest_page();
  return pages;
}

Lease PrefixCache::take_page() {
  if (pages_.free_count() == 0 && !idle_.empty()) evict_oldest_page();
  return pages_.take();
}

std::optional<std::vector<Lease>> PrefixCache::take_pages_like(std::span<const int32_t> others, int32_t stripes) {
  if (std::ssize(others) > available_pages()) return std::nullopt;
  std::vector<int32_t> lacking(stripes);
  for (const int32_t other : others) ++lacking[other % stripes];
  size_t all_lacking = others.size();
  const auto count = [&](int32_t id) { all_lacking -= lacking[id % stripes]-- > 0 ? 1 : 0; };
  const std::span<const int32_t> free = pages_.free_ids();
  for (auto id = free.rbegin(); all_lacking > 0 && id != free.rend(); ++id) count(*id);
  int32_t evictions = 0;
  for (auto node = idle_.begin(); all_lacking > 0 && node != idle_.end(); ++node, ++evictions) count(node->page.id());
  if (all_lacking > 0) return std::nullopt;
  while (evictions-- > 0) evict_oldest_page();

  std::vector<Lease> pages;
  pages.reserve(others.size());
  std::vector<std::deque<Lease>> drawn(stripes);
  for (const int32_t other : others) {
    std::deque<Lease>& suitable = drawn[other % stripes];
    while (suitable.empty()) {
      Lease page = pages_.take();
      ensure(static_cast<bool>(page), "an evicted page is not free");
      drawn[page.id() % stripes].push_back(std::move(page));
    }
    pages.push_back(std::move(suitable.front()));
    suitable.pop_front();
  }
  return pages;
}

Lease PrefixCache::take_state() {
  if (states_.free_count() == 0) {
    const auto oldest = std::ranges::find_if(snapshots_, has_idle_snapshot);
    if (oldest != snapshots_.end()) drop_snapshot(**oldest);
  }
  return states_.take();
}

bool PrefixCache::has_available_state() const {
  return states_.free_count() > 0 || std::ranges::any_of(snapshots_, has_idle_snapshot);
}

int32_t PrefixCache::cached_states() const {
  return static_cast<int32_t>(std::ranges::count_if(snapshots_, has_idle_snapshot));
}

void PrefixCache::pin(Node& tip) {
  for (Node* node = &tip; node->users++ == 0 && node->depth > 0; node = node->parent) {
    pinned_.splice(pinned_.end(), idle_, node->place);
  }
}

void PrefixCache::unpin(Node& tip) {
  Node* node = &tip;
  for (; --node->users == 0 && node->depth > 0; node = node->parent) idle_.splice(idle_.end(), pinned_, node->place);
  if (node->depth == 0) erase_if_unused(*node);
}

void PrefixCache::evict_oldest_page() {
  Node& leaf = idle_.front();
  Node& parent = *leaf.parent;
  drop_snapshot(leaf);
  parent.children.erase(leaf.tokens);
  idle_.pop_front();
  if (parent.depth == 0) erase_if_unused(parent);
}

void PrefixCache::erase_if_unused(const Node& root) {
  if (root.users == 0 && root.children.empty()) roots_.erase(roots_.find(*root.salt));
}

void PrefixCache::keep_snapshot(Node& node) {
  node.provisional = false;
  snapshots_.splice(snapshots_.end(), snapshots_, node.snapshot_place);
}

void PrefixCache::drop_snapshot(Node& node) {
  if (!node.snapshot) return;
  snapshots_.erase(node.snapshot_place);
  node.snapshot = {};
  node.provisional = false;
}

}  // namespace moat
