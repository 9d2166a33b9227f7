add_executable(moat_cpu_bench main.cpp)
target_link_libraries(moat_cpu_bench PRIVATE moat_cpu)
