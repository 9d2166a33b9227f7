find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)

moat_library(text moat_base nlohmann_json::nlohmann_json ${PCRE2_LIBRARY})
target_include_directories(moat_text SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
