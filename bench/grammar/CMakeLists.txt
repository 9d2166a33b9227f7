add_executable(grammar_bench main.cpp)
target_link_libraries(grammar_bench PRIVATE moat_grammar)
