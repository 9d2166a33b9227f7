# install_xgrammar in scripts/setup.sh makes this folder. As a glob, its arrival configures the build again.
set(MOAT_XGRAMMAR_DIR ${PROJECT_SOURCE_DIR}/.cache/xgrammar CACHE PATH "Where XGrammar is installed")
file(GLOB xgrammar CONFIGURE_DEPENDS ${MOAT_XGRAMMAR_DIR}/lib/libxgrammar.a)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(moat_grammar STATIC ${sources})
target_link_libraries(moat_grammar PUBLIC moat_text)
if(xgrammar)
  target_sources(moat_grammar PRIVATE xgrammar/compiler.cpp xgrammar/translate.cpp)
  target_include_directories(moat_grammar SYSTEM PRIVATE ${MOAT_XGRAMMAR_DIR}/include)
  target_link_libraries(moat_grammar PRIVATE ${xgrammar} Threads::Threads)
else()
  message(WARNING "XGrammar is not in ${MOAT_XGRAMMAR_DIR}, so this build will refuse requests for structured output. "
                  "./run.sh installs it; see docs/structured-output.md.")
  target_sources(moat_grammar PRIVATE xgrammar/absent.cpp)
endif()
