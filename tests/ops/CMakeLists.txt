file(GLOB case_lists CONFIGURE_DEPENDS *_cases.cpp)
add_library(moat_op_suite STATIC suite.cpp candidates.cpp ${case_lists})
target_link_libraries(moat_op_suite PUBLIC moat_test_support moat_cpu GTest::gtest)
target_compile_options(moat_op_suite PRIVATE -O0)
moat_reuse_headers(moat_op_suite test)

add_subdirectory(host)
