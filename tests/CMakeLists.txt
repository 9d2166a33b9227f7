find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(file ${folders})
  get_filename_component(folder ${file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# What ./test.sh --hip runs.
if(MOAT_HIP)
  add_custom_target(hip_tests DEPENDS gpu_test)
  if(TARGET gfx950_test)
    add_dependencies(hip_tests gfx950_test emulator64_test)
  endif()
endif()
