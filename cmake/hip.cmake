# Finds HIP and a clang that knows gfx950: ROCm's if it is installed, or else the distribution's.
if(NOT MOAT_HIP)
  return()
endif()
set(MOAT_CUDA OFF)

set(rocm $ENV{ROCM_PATH} /opt/rocm)
find_program(MOAT_HIP_COMPILER NAMES clang++ HINTS ${rocm} PATH_SUFFIXES lib/llvm/bin llvm/bin NO_DEFAULT_PATH)
find_program(MOAT_HIP_COMPILER NAMES clang++-22)
find_path(MOAT_HIP_INCLUDE_DIR hip/hip_runtime.h HINTS ${rocm} PATH_SUFFIXES include)
find_library(MOAT_HIP_LIBRARY amdhip64 HINTS ${rocm} PATH_SUFFIXES lib)
find_path(MOAT_HIP_DEVICE_LIBS oclc_isa_version_950.bc HINTS ${rocm} ${PROJECT_SOURCE_DIR}/.cache/rocm-device-libs
          PATH_SUFFIXES amdgcn/bitcode lib/amdgcn/bitcode lib/llvm/amdgcn/bitcode)
foreach(part MOAT_HIP_COMPILER MOAT_HIP_INCLUDE_DIR MOAT_HIP_LIBRARY MOAT_HIP_DEVICE_LIBS)
  if(NOT ${part})
    message(FATAL_ERROR "${part} was not found. Install ROCm 7 and set ROCM_PATH to it, or run ./test.sh --hip.")
  endif()
endforeach()

add_library(moat_gpu_runtime INTERFACE)
target_include_directories(moat_gpu_runtime SYSTEM INTERFACE ${MOAT_HIP_INCLUDE_DIR})
target_compile_definitions(moat_gpu_runtime INTERFACE __HIP_PLATFORM_AMD__)
target_link_libraries(moat_gpu_runtime INTERFACE ${MOAT_HIP_LIBRARY})

# moat_hip_kernels(TARGET FILE...). CMake's own HIP language needs a whole ROCm, so clang is called directly.
function(moat_hip_kernels target)
  # By default HIP would also fuse across statements, and even across __fmul_rn.
  set(flags -x hip --offload-arch=gfx950 --rocm-device-lib-path=${MOAT_HIP_DEVICE_LIBS} -std=c++20 -O3 -ffp-contract=on
            -fPIC -DNDEBUG -DMOAT_HAS_HIP -D__HIP_PLATFORM_AMD__ -I${PROJECT_SOURCE_DIR}/src -Wall -Wextra
            -Wno-missing-field-initializers -Wno-sign-compare)
  # As nvcc does with its own, so that memcpy is declared for the device before any header uses it.
  list(APPEND flags -include backend/gpu/hip/versions.h)
  if(NOT MOAT_HIP_INCLUDE_DIR IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    list(APPEND flags -isystem ${MOAT_HIP_INCLUDE_DIR})
  endif()
  if(MOAT_WERROR)
    list(APPEND flags -Werror)
  endif()
  foreach(file ${ARGN})
    file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${file})
    string(REPLACE / _ object ${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${MOAT_HIP_COMPILER} ${flags} -MD -MF ${object}.d -c ${file} -o ${object}
      DEPENDS ${file}
      DEPFILE ${object}.d
      COMMENT "Building HIP object ${name}"
      VERBATIM)
    target_sources(${target} PRIVATE ${object})
  endforeach()
endfunction()
