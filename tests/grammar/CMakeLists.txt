moat_test(grammar moat_grammar)
