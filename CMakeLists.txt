cmake_minimum_required(VERSION 3.25)
project(moat VERSION 0.1.0 LANGUAGES CXX)

option(MOAT_TESTS "Build the tests and benchmarks" ON)
option(MOAT_CUDA "Build the CUDA back end if nvcc is found" ON)
option(MOAT_HIP "Build the HIP back end for gfx950, in place of CUDA's" OFF)
option(MOAT_WERROR "Treat compiler warnings as errors" OFF)
set(MOAT_SANITIZE "" CACHE STRING "Sanitizers for a CPU build, as in address,undefined")

include(cmake/compiler.cmake)
include(cmake/targets.cmake)
include(cmake/hip.cmake)
include(cmake/cuda.cmake)

find_package(Threads REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

foreach(folder base ops checkpoint text cache backend/cpu backend/gpu cluster sched model engine loadgen server compare plan)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(apps/moat)

if(MOAT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
