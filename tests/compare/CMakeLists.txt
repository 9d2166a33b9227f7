moat_test(compare moat_compare)
