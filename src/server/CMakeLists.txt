find_package(Boost 1.81 CONFIG REQUIRED)
find_library(PROMETHEUS_LIBRARY prometheus-cpp-core REQUIRED)

moat_library(server moat_text)
target_link_libraries(moat_server PRIVATE Boost::headers ${PROMETHEUS_LIBRARY})
