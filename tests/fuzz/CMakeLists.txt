set(libraries moat_flags moat_engine)
if(MOAT_SANITIZE MATCHES "fuzzer")
  # libFuzzer takes the place of the mutator and its test.
  add_executable(fuzz_test targets.cpp file_targets.cpp text_targets.cpp)
  target_link_libraries(fuzz_test PRIVATE moat_test_support ${libraries} -fsanitize=fuzzer)
else()
  moat_test(fuzz ${libraries})
endif()
