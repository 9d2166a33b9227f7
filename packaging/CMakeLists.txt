# For libraries outside the loader's own folders, such as ROCm's.
set_target_properties(moat PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS moat DESTINATION bin)
# The program looks for them here, starting from its own place.
install(DIRECTORY ../models/k3-nano ../models/k3-nano-dspark DESTINATION share/moat/models)
install(FILES moat.yaml DESTINATION share/moat)
install(FILES moat.service DESTINATION lib/systemd/system)
install(FILES ../README.md DESTINATION share/doc/moat)
install(FILES ../LICENSE DESTINATION share/doc/moat RENAME copyright)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/moat)
if(EXISTS ${MOAT_XGRAMMAR_DIR}/NOTICE)
  # It is linked into the program.
  install(FILES ${MOAT_XGRAMMAR_DIR}/LICENSE ${MOAT_XGRAMMAR_DIR}/NOTICE DESTINATION share/doc/moat/xgrammar)
endif()

# Only the package writes outside the prefix.
install(FILES moat.yaml DESTINATION /etc/moat COMPONENT etc EXCLUDE_FROM_ALL)
install(FILES environment DESTINATION /etc/moat PERMISSIONS OWNER_READ OWNER_WRITE COMPONENT etc EXCLUDE_FROM_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} moat ALL / ${PROJECT_BINARY_DIR} moat etc /)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "The moat maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for Kimi K3")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "One program that serves language models over HTTP, on CPUs or GPUs.")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# The libraries are read from the program. Ranks are started by mpirun, and the hub is reached over TLS.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, openmpi-bin")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA CONFIGURE_DEPENDS debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
                                                WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
include(CPack)
