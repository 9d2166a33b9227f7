moat_test(cpu moat_op_suite)
