moat_library(ops moat_base)
