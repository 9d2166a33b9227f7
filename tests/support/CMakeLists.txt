moat_library(test_support moat_base)
target_include_directories(moat_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
