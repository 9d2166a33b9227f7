moat_test(base moat_base)
