# A library, so that it is optimised: it reads every token of every context at every step.
moat_library(sched_test_support moat_sched moat_test_support)
