moat_library(sched moat_cache moat_ops moat_store)
