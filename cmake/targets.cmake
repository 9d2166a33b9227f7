# moat_library(NAME DEPENDENCY...) makes moat_NAME from every source in and below the current folder.
function(moat_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(moat_${name} STATIC ${sources})
  target_include_directories(moat_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(moat_${name} PUBLIC ${ARGN})
  moat_reuse_headers(moat_${name} source)
endfunction()

# moat_test(NAME DEPENDENCY...) makes NAME_test from every source in the current folder.
function(moat_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE moat_test_support GTest::gmock GTest::gtest_main ${ARGN})
  # Test bodies take longer to optimise than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  moat_reuse_headers(${name}_test test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
