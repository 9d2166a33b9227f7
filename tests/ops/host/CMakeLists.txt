moat_test(ops moat_op_suite)
