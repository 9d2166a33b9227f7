moat_test(engine moat_engine moat_cpu)

add_executable(print_proposals tools/print_proposals.cpp)
target_link_libraries(print_proposals PRIVATE moat_engine moat_cpu)
