if(NOT MOAT_HAS_CUDA)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
add_executable(moat_kernel_bench ${sources})
target_include_directories(moat_kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_compile_options(moat_kernel_bench PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${MOAT_NVCC_FLAGS};${MOAT_GENCODE}>")
target_link_libraries(moat_kernel_bench PRIVATE moat_gpu moat_cpu CUDA::cudart_static)
