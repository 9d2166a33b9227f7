find_package(OpenSSL REQUIRED)

moat_library(store moat_ops moat_checkpoint)
target_link_libraries(moat_store PRIVATE OpenSSL::Crypto Threads::Threads)
