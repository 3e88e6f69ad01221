# Compiles the BPF programs and embeds them in a libbpf skeleton, which a target provides as
# "sampler.skel.h".
find_program(PMUAGENT_BPF_CLANG clang REQUIRED)
find_program(PMUAGENT_BPFTOOL bpftool PATHS /usr/sbin REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(PMUAGENT_BPF_ARCH arm64)
  set(PMUAGENT_DEBIAN_ARCH arm64)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(PMUAGENT_BPF_ARCH x86)
  set(PMUAGENT_DEBIAN_ARCH amd64)
else()
  message(FATAL_ERROR "pmuagent runs on x86-64 and arm64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

# The runtimes' names, from their one list. The preprocessor cannot include a header for each.
set(list_of_runtimes ${PROJECT_SOURCE_DIR}/include/pmuagent/runtimes.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list_of_runtimes})
file(READ ${list_of_runtimes} text)
string(REGEX MATCHALL "(INTERPRETER|JIT)\\([a-z0-9_]+" PMUAGENT_RUNTIMES "${text}")
list(TRANSFORM PMUAGENT_RUNTIMES REPLACE ".*\\(" "")
list(TRANSFORM PMUAGENT_RUNTIMES REPLACE ".+" "#include \"bpf/runtimes/\\0.h\"\n" OUTPUT_VARIABLE lines)
list(JOIN lines "" includes)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/runtime_programs.h CONTENT "@includes@" @ONLY)

function(pmuagent_bpf_skeleton target compiler folder)
  set(name sampler)
  set(source ${PROJECT_SOURCE_DIR}/bpf/${name}.bpf.c)
  set(object ${folder}/${name}.bpf.o)
  # The BPF target has no system headers of its own.
  set(headers ${libbpf_INCLUDE_DIRS} ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM headers PREPEND -idirafter)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${folder}/${name}.skel.h
    COMMAND ${compiler} -target bpf -mcpu=v3 -std=gnu17 -O2 -g -Wall -Werror
            -D__TARGET_ARCH_${PMUAGENT_BPF_ARCH} -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_BINARY_DIR}/generated ${headers}
            -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
            -MD -MF ${object}.d -MT ${folder}/${name}.skel.h -c ${source} -o ${object}
    # Linking drops the DWARF and keeps the BTF.
    COMMAND ${PMUAGENT_BPFTOOL} gen object ${folder}/${name}.o ${object}
    COMMAND ${PMUAGENT_BPFTOOL} gen skeleton ${folder}/${name}.o name ${name}_bpf > ${object}.h
    COMMAND ${CMAKE_COMMAND} -E rename ${object}.h ${folder}/${name}.skel.h
    DEPENDS ${source}
    DEPFILE ${object}.d
    VERBATIM)
  add_custom_target(${target}_skeleton DEPENDS ${folder}/${name}.skel.h)
  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_skeleton)
  target_include_directories(${target} SYSTEM INTERFACE ${folder})
endfunction()
