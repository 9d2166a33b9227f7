set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

moat_library(cluster moat_ops)
target_link_libraries(moat_cluster PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
# So that the sums are vectorised.
set_source_files_properties(host_collectives.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
