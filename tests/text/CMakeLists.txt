moat_test(text moat_text)

add_executable(ask_text tools/ask_text.cpp)
target_link_libraries(ask_text PRIVATE moat_text)
target_compile_options(ask_text PRIVATE -O0)
