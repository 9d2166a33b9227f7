moat_library(model moat_checkpoint moat_ops moat_store)
