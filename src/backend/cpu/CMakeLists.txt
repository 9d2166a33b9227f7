find_package(hwy CONFIG REQUIRED)

moat_library(cpu moat_ops)
target_link_libraries(moat_cpu PRIVATE hwy::hwy)
set(kernel_flags -O3)
if(MOAT_SANITIZE)
  # Checks on each step of a pointer would make every test that runs a model many times slower. AddressSanitizer still
  # sees each access, and ThreadSanitizer the pool that hands out the work.
  list(APPEND kernel_flags -fno-sanitize=thread,pointer-overflow,null,alignment,object-size -fno-sanitize-address-use-after-scope)
endif()
set_source_files_properties(kernels.cpp amx.cpp PROPERTIES COMPILE_OPTIONS "${kernel_flags}" SKIP_PRECOMPILE_HEADERS ON)
