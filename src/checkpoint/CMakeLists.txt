moat_library(checkpoint moat_base nlohmann_json::nlohmann_json)
