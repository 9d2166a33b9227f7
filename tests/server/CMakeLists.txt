moat_test(server moat_flags)
