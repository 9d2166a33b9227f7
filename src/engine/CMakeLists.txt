moat_library(engine moat_model moat_sched moat_store)
