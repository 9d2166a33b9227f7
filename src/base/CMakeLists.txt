moat_library(base fmt::fmt spdlog::spdlog Threads::Threads)
