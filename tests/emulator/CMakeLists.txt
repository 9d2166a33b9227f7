# Its fibers switch stacks by hand, which suits neither other processors nor AddressSanitizer.
if(MOAT_SANITIZE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

file(GLOB machine_sources CONFIGURE_DEPENDS machine/*.cpp)
add_library(moat_emulator STATIC ${machine_sources})
target_include_directories(moat_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(moat_emulator PUBLIC moat_ops)

set(gpu ${PROJECT_SOURCE_DIR}/src/backend/gpu)
file(GLOB portable_sources CONFIGURE_DEPENDS ${gpu}/portable/*.cu ${gpu}/portable/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS ${gpu}/cuda/*.cu twins/*.cpp)
set_source_files_properties(${portable_sources} ${cuda_sources} PROPERTIES LANGUAGE CXX)

# Makes emulatorWARP_SIZE_test. Headers under twins/ take the place of those of the same name under src/.
function(emulator_test warp_size)
  set(test emulator${warp_size}_test)
  add_executable(${test} ${ARGN})
  target_include_directories(${test} BEFORE PRIVATE twins)
  target_compile_definitions(${test} PRIVATE MOAT_EMULATED_WARP_SIZE=${warp_size})
  # A GPU faults on a misaligned vector.
  set(checks -fsanitize=alignment -fno-sanitize-recover=alignment)
  target_compile_options(${test} PRIVATE -O1 -mfma -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas ${checks})
  target_link_options(${test} PRIVATE ${checks})
  target_link_libraries(${test} PRIVATE moat_emulator moat_op_suite GTest::gtest_main)
  add_test(NAME emulator${warp_size} COMMAND ${test} --gtest_brief=1)
  set_tests_properties(emulator${warp_size} PROPERTIES LABELS emulator)
endfunction()

emulator_test(32 warp32_test.cpp machine_test.cpp ${portable_sources} ${cuda_sources})
emulator_test(64 warp64_test.cpp ${portable_sources})
