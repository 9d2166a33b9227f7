find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)

moat_library(hub moat_checkpoint moat_text)
target_link_libraries(moat_hub PRIVATE CURL::libcurl OpenSSL::Crypto Threads::Threads)
