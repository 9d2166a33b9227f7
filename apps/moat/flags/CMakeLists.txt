find_library(YAML_LIBRARY yaml REQUIRED)

moat_library(flags moat_hub moat_server moat_loadgen moat_compare moat_plan)
target_include_directories(moat_flags PUBLIC ${PROJECT_SOURCE_DIR}/apps/moat)
target_link_libraries(moat_flags PRIVATE CLI11::CLI11 ${YAML_LIBRARY})
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS MOAT_VERSION="${PROJECT_VERSION}")
