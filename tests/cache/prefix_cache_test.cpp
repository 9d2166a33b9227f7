#include "cache/prefix_cache.h"

#include <gtest/gtest.h>

#include <numeric>

namespace moat {
namespace {

std::vector<TokenId> pages_from(TokenId first, int32_t pages) {
  std::vector<TokenId> tokens(pages * kPageTokens);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// Caches the tokens, with a snapshot at their end if there are states.
PrefixCache::Prefix store(PrefixCache& cache, std::span<const TokenId> tokens, bool provisional = false) {
  PrefixCache::Prefix prefix = cache.find("", {}).prefix;
  while (prefix.token_count() < std::ssize(tokens)) {
    cache.extend(prefix, tokens.subspan(prefix.token_count()).first<kPageTokens>(), cache.take_page());
  }
  if (Lease state = cache.take_state()) cache.add_snapshot(prefix, prefix.token_count(), state, provisional);
  return prefix;
}

int32_t hit_pages(PrefixCache& cache, std::span<const TokenId> tokens) {
  return cache.find("", tokens).prefix.page_count();
}

TEST(Pool, AnIdIsFreeOnceItsLastLeaseIsGone) {
  Pool pool(1);
  Lease first = pool.take();
  Lease second = first;
  EXPECT_FALSE(first.is_sole_holder());
  first = {};
  EXPECT_FALSE(pool.take());
  EXPECT_TRUE(second.is_sole_holder());
  second = {};
  EXPECT_EQ(pool.take().id(), 0);
}

TEST(PrefixCache, MatchesEveryTokenAndTheSalt) {
  PrefixCache cache(8, 0);
  const auto tokens = pages_from(0, 3);
  store(cache, tokens);
  EXPECT_EQ(hit_pages(cache, tokens), 3);
  EXPECT_EQ(cache.find("other", tokens).prefix.page_count(), 0);
  for (int32_t position = 0; position < std::ssize(tokens); ++position) {
    auto changed = tokens;
    changed[position] += 1 << 24;
    EXPECT_EQ(hit_pages(cache, changed), position / kPageTokens);
  }
}

TEST(PrefixCache, AHitIsTheDeepestSnapshotOnThePath) {
  PrefixCache cache(8, 4);
  for (const int32_t pages : {1, 2, 5}) store(cache, pages_from(0, pages));
  const PrefixCache::Hit hit = cache.find("", pages_from(0, 4));
  EXPECT_EQ(hit.prefix.pages().size(), 2U);
  EXPECT_TRUE(hit.snapshot);
  EXPECT_EQ(hit.fork_tokens, 4 * kPageTokens);
}

TEST(PrefixCache, EvictsTheLeastRecentlyUsedPrefixFromItsEnd) {
  PrefixCache cache(4, 0);
  store(cache, pages_from(0, 2));
  store(cache, pages_from(1000, 2));
  hit_pages(cache, pages_from(0, 2));
  EXPECT_TRUE(cache.take_page());
  EXPECT_EQ(hit_pages(cache, pages_from(0, 2)), 2);
  EXPECT_EQ(hit_pages(cache, pages_from(1000, 2)), 1);
}

TEST(PrefixCache, EvictsNothingThatIsHeld) {
  PrefixCache cache(2, 1);
  store(cache, pages_from(0, 2));
  const PrefixCache::Hit hit = cache.find("", pages_from(0, 2));
  EXPECT_EQ(cache.available_pages(), 0);
  EXPECT_FALSE(cache.has_available_state());
  EXPECT_FALSE(cache.take_page());
  EXPECT_FALSE(cache.take_state());
}

TEST(PrefixCache, EvictsSnapshotsApartFromPages) {
  PrefixCache cache(8, 2);
  store(cache, pages_from(0, 2));
  store(cache, pages_from(1000, 2));
  hit_pages(cache, pages_from(0, 2));
  EXPECT_TRUE(cache.take_state());
  EXPECT_EQ(cache.cached_pages(), 4);
  EXPECT_EQ(hit_pages(cache, pages_from(0, 2)), 2);
  EXPECT_EQ(hit_pages(cache, pages_from(1000, 2)), 0);
}

TEST(PrefixCache, AProvisionalSnapshotStaysOnceItIsHit) {
  for (const bool is_hit : {false, true}) {
    PrefixCache cache(8, 2);
    const PrefixCache::Prefix prefix = store(cache, pages_from(0, 1), true);
    if (is_hit) hit_pages(cache, pages_from(0, 1));
    cache.withdraw_snapshot(prefix, kPageTokens);
    EXPECT_EQ(cache.cached_states(), is_hit ? 1 : 0);
  }
}

TEST(PrefixCache, KeepsOnePageForTheSameTokens) {
  PrefixCache cache(8, 0);
  const std::vector<int32_t> first = store(cache, pages_from(0, 3)).pages();
  EXPECT_EQ(store(cache, pages_from(0, 3)).pages(), first);
  EXPECT_EQ(cache.pages().free_count(), 5);
}

TEST(PrefixCache, ADeepTreeIsEvictedAndFreedWithoutRecursion) {
  constexpr int32_t kDepth = 200'000;
  PrefixCache cache(kDepth, 0);
  store(cache, std::vector<TokenId>(kDepth * kPageTokens));
  std::vector<Lease> taken(kDepth / 10);
  for (Lease& page : taken) page = cache.take_page();
  EXPECT_EQ(cache.cached_pages(), kDepth - kDepth / 10);
}

}  // namespace
}  // namespace moat
