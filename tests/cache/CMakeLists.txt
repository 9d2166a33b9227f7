moat_test(cache moat_cache)
