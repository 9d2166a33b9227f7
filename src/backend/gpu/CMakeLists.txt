if(NOT MOAT_HAS_CUDA)
  add_library(moat_gpu INTERFACE)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp portable/*.cpp cuda/*.cpp collectives/*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS portable/*.cu cuda/*.cu collectives/*.cu)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${MOAT_GENCODE}")
add_library(moat_gpu STATIC ${sources} ${kernels})

if("90a" IN_LIST MOAT_CUDA_ARCHS)
  file(GLOB sm90_sources CONFIGURE_DEPENDS sm90/*.cpp)
  file(GLOB sm90_kernels CONFIGURE_DEPENDS sm90/*.cu)
  set_source_files_properties(${sm90_kernels} PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
  target_sources(moat_gpu PRIVATE ${sm90_sources} ${sm90_kernels})
  target_compile_definitions(moat_gpu PRIVATE MOAT_HAS_SM90)
endif()

target_compile_options(moat_gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${MOAT_NVCC_FLAGS}>")
target_compile_definitions(moat_gpu PUBLIC MOAT_HAS_CUDA)
# The driver and cuBLASLt are opened at run time, so that the program starts on a machine with neither.
target_link_libraries(moat_gpu PUBLIC moat_ops PRIVATE CUDA::cudart_static nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
