# What `cmake --install` installs, and the .deb that CPack makes of it.
include(GNUInstallDirs)
set(deploy ${PROJECT_SOURCE_DIR}/deploy)
install(TARGETS pmuagent)
# The vendors' tables come with their own credits and licence.
install(DIRECTORY ${PROJECT_BINARY_DIR}/event-tables DESTINATION ${CMAKE_INSTALL_DATADIR}/pmuagent OPTIONAL)
install(DIRECTORY docs/ TYPE DOC)
install(FILES ${deploy}/alerts.yml ${deploy}/daemonset.yaml DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(FILES ${deploy}/pmuagent.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${deploy}/completion.bash RENAME pmuagent
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

# The unit names /usr/bin and /etc, so only the package has these.
install(FILES ${deploy}/pmuagent.service DESTINATION /lib/systemd/system
        COMPONENT service EXCLUDE_FROM_ALL)
install(FILES ${deploy}/daemon.toml DESTINATION /etc/pmuagent COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENTS_ALL Unspecified service)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The pmuagent project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "profiler that tells which code spends which hardware resource")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Adds up whole stacks and counter deltas in the kernel, on one host or a fleet.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The agent loads these libraries only when it needs them, so dpkg-shlibdeps cannot see them.
string(REGEX MATCH "^[0-9]+" capstone_major ${capstone_VERSION})
set(CPACK_DEBIAN_PACKAGE_DEPENDS "passwd, libcapstone${capstone_major}, libcurl4, libpfm4")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libdebuginfod1)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${deploy}/debian/postinst ${deploy}/debian/prerm
                                       ${deploy}/debian/postrm ${PROJECT_BINARY_DIR}/generated/conffiles)
file(WRITE ${PROJECT_BINARY_DIR}/generated/conffiles "/etc/pmuagent/daemon.toml\n")
include(CPack)
