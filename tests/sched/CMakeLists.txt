add_subdirectory(support)
moat_test(sched moat_sched_test_support)
