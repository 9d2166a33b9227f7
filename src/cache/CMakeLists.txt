moat_library(cache moat_base)
