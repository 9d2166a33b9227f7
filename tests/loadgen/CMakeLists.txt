moat_test(loadgen moat_loadgen)
