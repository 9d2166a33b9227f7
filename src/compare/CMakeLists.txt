moat_library(compare moat_text)
