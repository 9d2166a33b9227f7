find_package(hwy CONFIG REQUIRED)

moat_library(cpu moat_ops)
target_link_libraries(moat_cpu PRIVATE hwy::hwy)
if(NOT MOAT_SANITIZE)
  set_source_files_properties(kernels.cpp mxfp4.cpp PROPERTIES COMPILE_OPTIONS -O3)
endif()
