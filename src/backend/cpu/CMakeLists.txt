moat_library(cpu moat_ops)
