# A library for each folder, which is known by the last part of its path. scripts/lint reads these
# lines: a folder may include only the folders that it is linked with, directly or not.
function(pmuagent_folder path)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LIBRARIES")
  get_filename_component(name ${path} NAME)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${path}/*.cc)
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
  add_library(pmuagent_${name} STATIC ${sources})
  set_property(GLOBAL APPEND PROPERTY PMUAGENT_FOLDERS pmuagent_${name})
  target_link_libraries(pmuagent_${name} PUBLIC pmuagent_options ${arg_USES} ${arg_LIBRARIES})
endfunction()

pmuagent_folder(base
  LIBRARIES absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set absl::node_hash_map
            absl::statusor absl::str_format absl::strings absl::time spdlog::spdlog
            ${deflate_LIBRARY} ${re2_LIBRARY} ${unistring_LIBRARY} PkgConfig::zlib
            ${CMAKE_DL_LIBS})

pmuagent_folder(plan/events USES base
  LIBRARIES ${re2_LIBRARY} nlohmann_json::nlohmann_json)
pmuagent_folder(plan/metrics USES events)

pmuagent_folder(target/elf USES base
  LIBRARIES PkgConfig::libelf PkgConfig::libdw PkgConfig::liblzma PkgConfig::libzstd)
pmuagent_folder(target/sandbox USES base
  LIBRARIES ${seccomp_LIBRARY})
pmuagent_folder(target/process USES elf sandbox)
pmuagent_folder(target/unwind USES elf)
pmuagent_folder(target/symbols USES elf
  LIBRARIES ${iberty_LIBRARY} ${re2_LIBRARY})
pmuagent_folder(target/runtimes USES process symbols unwind
  LIBRARIES sampler PkgConfig::libbpf)
target_sources(pmuagent_runtimes PRIVATE ../bpf/runtimes/in_agent.c)
set_source_files_properties(../bpf/runtimes/in_agent.c PROPERTIES COMPILE_OPTIONS
                            "-fno-strict-aliasing;-Wno-unused-parameter")

pmuagent_folder(profile/model USES metrics
  LIBRARIES ${re2_LIBRARY})
pmuagent_folder(profile/view USES model)
pmuagent_folder(profile/analysis USES view)

pmuagent_folder(collect/perf USES model process)
pmuagent_syscalls(pmuagent_perf)
pmuagent_folder(collect/kernel USES perf
  LIBRARIES sampler PkgConfig::libbpf)
set_source_files_properties(collect/kernel/bpf_object.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
pmuagent_folder(collect/tracing USES kernel symbols unwind)
pmuagent_folder(collect/sources USES analysis tracing
  LIBRARIES nlohmann_json::nlohmann_json)
pmuagent_folder(collect/window USES model runtimes)
pmuagent_folder(collect/stacks USES sources window)
pmuagent_folder(collect/recorder USES stacks)
pmuagent_folder(collect/symbolize USES window)
pmuagent_folder(collect/perf_data USES perf symbolize)
pmuagent_folder(collect/session USES recorder symbolize)
pmuagent_folder(collect/stat USES session)
pmuagent_folder(collect/selftest USES recorder symbolize)
# A stripped agent must still be able to name its own workloads.
target_link_options(pmuagent_selftest INTERFACE LINKER:--export-dynamic-symbol=selftest_*)

pmuagent_folder(formats/codecs USES analysis process
  LIBRARIES nlohmann_json::nlohmann_json)
pmuagent_folder(formats/loading USES codecs perf_data)

pmuagent_folder(render/text USES codecs)
pmuagent_folder(render/flame USES text)
pmuagent_page(pmuagent_flame ${CMAKE_CURRENT_SOURCE_DIR}/render/flame/page)
pmuagent_folder(render/source USES flame symbolize)

pmuagent_folder(fleet USES codecs session
  LIBRARIES ${prometheus-cpp-core_LIBRARY} ${event_core_LIBRARY} ${event_extra_LIBRARY})

pmuagent_folder(cli USES fleet loading selftest source stat
  LIBRARIES CLI11::CLI11 ${ncursesw_LIBRARY} ${tinfo_LIBRARY})
# The macros of ncurses would clash with other names.
set_source_files_properties(cli/terminal.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set_source_files_properties(cli/command_line.cc PROPERTIES COMPILE_DEFINITIONS
                                                           PMUAGENT_VERSION="${PROJECT_VERSION}")
add_library(pmuagent_main OBJECT cli/main.cc)
target_link_libraries(pmuagent_main PUBLIC pmuagent_cli)
add_executable(pmuagent)
target_link_libraries(pmuagent PRIVATE pmuagent_main)
