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
file(GLOB gfx950_sources CONFIGURE_DEPENDS ${gpu}/gfx950/*.cu)
set_source_files_properties(${portable_sources} ${cuda_sources} ${gfx950_sources} PROPERTIES LANGUAGE CXX)

# Headers under twins/ take the place of those of the same name under src/.
function(emulate target warp_size)
  target_include_directories(${target} BEFORE PRIVATE twins)
  target_compile_definitions(${target} PRIVATE MOAT_EMULATED_WARP_SIZE=${warp_size})
  # A GPU faults on a misaligned vector.
  set(checks -fsanitize=alignment -fno-sanitize-recover=alignment)
  target_compile_options(${target} PRIVATE -O1 -mfma -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas ${checks})
  target_link_options(${target} PRIVATE ${checks})
  target_link_libraries(${target} PRIVATE moat_emulator moat_op_suite GTest::gtest_main)
endfunction()

# emulator_test(NAME WARP_SIZE SOURCE...) makes NAME_test.
function(emulator_test name warp_size)
  add_executable(${name}_test ${ARGN})
  emulate(${name}_test ${warp_size})
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS emulator)
endfunction()

add_library(portable64 OBJECT ${portable_sources})
emulate(portable64 64)

emulator_test(emulator32 32 warp32_test.cpp machine_test.cpp ${portable_sources} ${cuda_sources})
emulator_test(emulator64 64 warp64_test.cpp $<TARGET_OBJECTS:portable64>)
emulator_test(gfx950 64 gfx950_test.cpp ${gfx950_sources} $<TARGET_OBJECTS:portable64>)
set_property(TEST emulator64 gfx950 APPEND PROPERTY LABELS gfx950)
