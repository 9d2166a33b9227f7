add_executable(plan_fit main.cpp)
target_link_libraries(plan_fit PRIVATE moat_plan)
