find_package(CLI11 CONFIG REQUIRED)

# The command line is a library, so that tests can read flags without starting a model.
add_subdirectory(flags)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(moat ${sources})
target_link_libraries(moat PRIVATE moat_flags moat_server moat_engine moat_cluster moat_cpu moat_gpu)
set_target_properties(moat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# So that the program finds the models that come with it from any working folder.
if(NOT EXISTS ${PROJECT_BINARY_DIR}/models)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/models ${PROJECT_BINARY_DIR}/models SYMBOLIC)
endif()
