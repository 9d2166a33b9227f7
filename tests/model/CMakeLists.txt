moat_test(model moat_model)
