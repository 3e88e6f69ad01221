# Writes "syscalls.inc", the names and numbers of the target's system calls, for the target NAME.
function(pmuagent_syscalls name)
  find_file(PMUAGENT_SYSCALL_NAMES bits/syscall.h HINTS ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES} REQUIRED)
  file(STRINGS ${PMUAGENT_SYSCALL_NAMES} lines REGEX "define SYS_[a-z_]")
  list(TRANSFORM lines REPLACE ".*SYS_([a-z0-9_]+).*" "#ifdef SYS_\\1\n{\"\\1\", SYS_\\1},\n#endif\n")
  list(JOIN lines "" entries)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/syscalls.inc CONTENT "\n@entries@" @ONLY)
  target_include_directories(${name} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
