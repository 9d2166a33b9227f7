# Turns on MOAT_SANITIZE, and defines moat_reuse_headers(TARGET source|test), which makes such a build with Clang about
# three times as fast.
function(moat_reuse_headers target kind)
  if(TARGET precompiled_${kind})
    target_precompile_headers(${target} REUSE_FROM precompiled_${kind})
  endif()
endfunction()

if(NOT MOAT_SANITIZE)
  return()
endif()

set(MOAT_CUDA OFF)
add_compile_options(-O1 -g1 -pthread -fsanitize=${MOAT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=${MOAT_SANITIZE})

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND MOAT_TESTS)
  # Otherwise ccache could never use a header twice.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
  find_package(fmt CONFIG REQUIRED)
  find_package(GTest CONFIG REQUIRED)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  foreach(kind source test)
    add_library(precompiled_${kind} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
    target_link_libraries(precompiled_${kind} PRIVATE fmt::fmt)
    target_precompile_headers(precompiled_${kind} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.h)
  endforeach()
  target_link_libraries(precompiled_test PRIVATE GTest::gmock)
  target_precompile_headers(precompiled_test PRIVATE <gmock/gmock.h>)
  target_compile_options(precompiled_test PRIVATE -O0)
endif()
