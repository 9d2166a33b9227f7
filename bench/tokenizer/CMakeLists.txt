add_executable(tokenizer_bench main.cpp)
target_link_libraries(tokenizer_bench PRIVATE moat_text)
