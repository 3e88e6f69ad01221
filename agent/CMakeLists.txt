# A library for each folder. scripts/lint reads these lines: a folder may include only the folders
# that it is linked with, directly or not.
function(pmuagent_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  list(TRANSFORM arg_USES PREPEND pmuagent_)
  foreach(source ${PMUAGENT_STATIC_SOURCES})
    if(${CMAKE_CURRENT_SOURCE_DIR}/${source} IN_LIST sources)
      list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/${source})
      list(APPEND dynamic_sources ${source})
    endif()
  endforeach()
  if(dynamic_sources)
    add_library(pmuagent_${name}_dynamic STATIC ${dynamic_sources})
    target_link_libraries(pmuagent_${name}_dynamic PUBLIC pmuagent_${name})
    list(APPEND arg_LIBRARIES pmuagent_${name}_dynamic)
  endif()
  if(sources)
    add_library(pmuagent_${name} STATIC ${sources})
    set_property(GLOBAL APPEND PROPERTY PMUAGENT_FOLDERS pmuagent_${name})
    target_link_libraries(pmuagent_${name} PUBLIC pmuagent_options ${arg_USES} ${arg_LIBRARIES})
  else()
    add_library(pmuagent_${name} INTERFACE)
    target_link_libraries(pmuagent_${name} INTERFACE ${arg_USES})
  endif()
endfunction()

pmuagent_folder(base
  LIBRARIES absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set absl::node_hash_map
            absl::statusor absl::str_format absl::strings absl::time spdlog::spdlog
            ${deflate_LIBRARY} ${re2_LIBRARY} ${unistring_LIBRARY} PkgConfig::zlib
            ${CMAKE_DL_LIBS})
pmuagent_folder(events USES base
  LIBRARIES ${re2_LIBRARY} nlohmann_json::nlohmann_json)
pmuagent_folder(elf USES base
  LIBRARIES PkgConfig::libelf PkgConfig::libdw PkgConfig::liblzma PkgConfig::libzstd)
pmuagent_folder(sandbox USES base
  LIBRARIES ${seccomp_LIBRARY})
pmuagent_folder(process USES elf sandbox)
pmuagent_folder(unwind USES elf)
pmuagent_folder(symbols USES elf
  LIBRARIES ${iberty_LIBRARY} ${re2_LIBRARY})
pmuagent_folder(metrics USES events)
pmuagent_folder(profile USES metrics
  LIBRARIES ${re2_LIBRARY})

# Collecting: from the counters to a window of addresses.
pmuagent_folder(perf USES process profile)
pmuagent_syscalls(pmuagent_perf)
pmuagent_folder(kernel USES perf
  LIBRARIES sampler PkgConfig::libbpf)
set_source_files_properties(kernel/bpf_object.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
pmuagent_folder(tracing USES kernel symbols unwind)
pmuagent_folder(runtimes USES process symbols unwind
  LIBRARIES sampler PkgConfig::libbpf)
target_sources(pmuagent_runtimes PRIVATE ../bpf/runtimes/in_agent.c)
set_source_files_properties(../bpf/runtimes/in_agent.c PROPERTIES COMPILE_OPTIONS
                            "-fno-strict-aliasing;-Wno-unused-parameter")
pmuagent_folder(window USES profile runtimes)
pmuagent_folder(record USES tracing window
  LIBRARIES nlohmann_json::nlohmann_json)

pmuagent_folder(stat USES record)

# Naming: from that window to a profile.
pmuagent_folder(symbolize USES unwind window)

# Writing and reading profiles.
pmuagent_folder(codecs USES process profile
  LIBRARIES nlohmann_json::nlohmann_json)
pmuagent_folder(render USES codecs)
pmuagent_page(pmuagent_render ${CMAKE_CURRENT_SOURCE_DIR}/render/page)
pmuagent_folder(perf_data USES codecs perf symbolize)
pmuagent_folder(report USES perf_data render)
pmuagent_folder(fleet USES codecs
  LIBRARIES ${prometheus-cpp-core_LIBRARY} ${event_core_LIBRARY} ${event_extra_LIBRARY})

# The commands.
pmuagent_folder(selftest USES record symbolize)
# A stripped agent must still be able to name its own workloads.
target_link_options(pmuagent_selftest INTERFACE LINKER:--export-dynamic-symbol=selftest_*)
pmuagent_folder(cli USES fleet report selftest stat
  LIBRARIES CLI11::CLI11 ${ncursesw_LIBRARY} ${tinfo_LIBRARY})
# The macros of ncurses would clash with other names.
set_source_files_properties(cli/terminal.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set_source_files_properties(cli/command_line.cc PROPERTIES COMPILE_DEFINITIONS
                                                           PMUAGENT_VERSION="${PROJECT_VERSION}")
add_library(pmuagent_main OBJECT cli/main.cc)
target_link_libraries(pmuagent_main PUBLIC pmuagent_cli)
add_executable(pmuagent)
target_link_libraries(pmuagent PRIVATE pmuagent_main)
