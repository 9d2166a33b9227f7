moat_test(text moat_text)
