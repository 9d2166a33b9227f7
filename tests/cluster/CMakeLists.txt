moat_test(cluster moat_cluster)

# For tests/ranks.
add_executable(exercise_cluster tools/exercise_cluster.cpp)
target_link_libraries(exercise_cluster PRIVATE moat_cluster)
