moat_library(plan moat_engine moat_text moat_loadgen)
