find_package(Boost 1.81 CONFIG REQUIRED)
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)

moat_library(server moat_grammar moat_text)
target_link_libraries(moat_server PRIVATE Boost::headers ${PROMETHEUS_LIBRARY} ${CMAKE_DL_LIBS})
set_source_files_properties(control_routes.cpp PROPERTIES COMPILE_DEFINITIONS MOAT_VERSION="${PROJECT_VERSION}")
if(MOAT_SANITIZE MATCHES "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC warns that the sanitizer cannot see Asio's fences.
  set_source_files_properties(http/listener.cpp PROPERTIES COMPILE_OPTIONS -Wno-tsan)
endif()

include(page/embed.cmake)
moat_embed_page(${CMAKE_CURRENT_SOURCE_DIR}/page/files ${CMAKE_CURRENT_BINARY_DIR}/page_files.inc)
set_source_files_properties(page/routes.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
