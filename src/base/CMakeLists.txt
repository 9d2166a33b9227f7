moat_library(base fmt::fmt spdlog::spdlog Threads::Threads)
target_link_libraries(moat_base PRIVATE nlohmann_json::nlohmann_json)
