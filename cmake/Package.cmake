# What `cmake --install` installs, and the packages that CPack makes. Those have the static file, so
# that they depend on no library.
include(GNUInstallDirs)
set(deploy ${PROJECT_SOURCE_DIR}/deploy)
install(TARGETS pmuagent COMPONENT program)
# The vendors' tables come with their own credits and licence.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/build/event-tables DESTINATION ${CMAKE_INSTALL_DATADIR}/pmuagent OPTIONAL)
install(DIRECTORY docs/ TYPE DOC)
install(FILES ${deploy}/access.yaml ${deploy}/alerts.yml ${deploy}/daemonset.yaml ${deploy}/dashboard.json
              ${deploy}/kustomization.yaml DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(FILES ${deploy}/pmuagent.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${deploy}/completion.bash RENAME pmuagent
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${deploy}/completion.zsh RENAME _pmuagent DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)

# The unit names /usr/bin and /etc, so only a package has these.
set(only_in_package COMPONENT package EXCLUDE_FROM_ALL)
install(PROGRAMS $<TARGET_FILE:pmuagent-static> RENAME pmuagent TYPE BIN ${only_in_package})
install(FILES ${PROJECT_SOURCE_DIR}/build/static-libraries/${PMUAGENT_DEBIAN_ARCH}/NOTICES TYPE DOC
        ${only_in_package})
install(FILES ${deploy}/pmuagent.service DESTINATION lib/systemd/system ${only_in_package})
install(PROGRAMS ${deploy}/choose-capabilities DESTINATION libexec/pmuagent ${only_in_package})
install(FILES ${deploy}/daemon.toml DESTINATION /etc/pmuagent ${only_in_package})

set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENTS_ALL Unspecified package)
set(CPACK_PACKAGE_CONTACT "The pmuagent project")
set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "profiler that tells which code spends which hardware resource")
set(CPACK_PACKAGE_DESCRIPTION "Adds up whole stacks and counter deltas in the kernel, on one host or a fleet.")
# The same three scripts serve dpkg and rpm.
set(scripts ${deploy}/package)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${PMUAGENT_DEBIAN_ARCH})
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${scripts}/postinst ${scripts}/prerm ${scripts}/postrm
                                       ${PROJECT_BINARY_DIR}/generated/conffiles)
file(WRITE ${PROJECT_BINARY_DIR}/generated/conffiles "/etc/pmuagent/daemon.toml\n")

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RPM_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RPM_PACKAGE_GROUP Development/Tools)
set(CPACK_RPM_PACKAGE_AUTOREQPROV OFF)
set(CPACK_RPM_PACKAGE_REQUIRES_POST /usr/sbin/useradd)
set(CPACK_RPM_POST_INSTALL_SCRIPT_FILE ${scripts}/postinst)
set(CPACK_RPM_PRE_UNINSTALL_SCRIPT_FILE ${scripts}/prerm)
set(CPACK_RPM_POST_UNINSTALL_SCRIPT_FILE ${scripts}/postrm)
set(CPACK_RPM_USER_FILELIST "%config(noreplace) /etc/pmuagent/daemon.toml")
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none\n%define __os_install_post %{nil}")
# The system's own packages have these folders.
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib/systemd /usr/lib/systemd/system /usr/libexec /usr/share/bash-completion /usr/share/bash-completion/completions
    /usr/share/man /usr/share/man/man1 /usr/share/zsh /usr/share/zsh/site-functions)
include(CPack)
