moat_test(store moat_store moat_cpu)
