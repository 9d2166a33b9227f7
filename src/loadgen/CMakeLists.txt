find_package(CURL REQUIRED)

moat_library(loadgen moat_text)
target_link_libraries(moat_loadgen PRIVATE CURL::libcurl)
