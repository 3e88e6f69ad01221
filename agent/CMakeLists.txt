# A library for each folder. scripts/lint reads these lines: a folder may include only the folders
# that it is linked with, directly or not.
function(pmuagent_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  list(TRANSFORM arg_USES PREPEND pmuagent_)
  add_library(pmuagent_${name} STATIC ${sources})
  target_link_libraries(pmuagent_${name} PUBLIC pmuagent_options ${arg_USES} ${arg_LIBRARIES})
endfunction()

pmuagent_folder(base
  LIBRARIES absl::cleanup absl::cord absl::flat_hash_map absl::flat_hash_set absl::node_hash_map
            absl::statusor absl::str_format absl::strings absl::time spdlog::spdlog
            ${deflate_LIBRARY} ${unistring_LIBRARY} PkgConfig::zlib)
pmuagent_folder(events USES base
  LIBRARIES ${pfm_LIBRARY})
pmuagent_folder(elf USES base
  LIBRARIES PkgConfig::libelf PkgConfig::libdw PkgConfig::liblzma ${CMAKE_DL_LIBS})
pmuagent_folder(process USES elf)
pmuagent_folder(unwind USES elf process)
pmuagent_folder(symbols USES elf process
  LIBRARIES ${iberty_LIBRARY} ${re2_LIBRARY})
pmuagent_folder(profile USES events
  LIBRARIES ${re2_LIBRARY})
pmuagent_folder(collect USES events profile symbols unwind
  LIBRARIES sampler PkgConfig::libbpf)
pmuagent_syscalls(pmuagent_collect)
set_source_files_properties(collect/sampler.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
pmuagent_folder(formats USES profile
  LIBRARIES nlohmann_json::nlohmann_json)
pmuagent_page(pmuagent_formats ${CMAKE_CURRENT_SOURCE_DIR}/formats/page)
pmuagent_folder(report USES formats symbols unwind
  LIBRARIES ${capstone_LIBRARY})
pmuagent_folder(fleet USES formats
  LIBRARIES ${curl_LIBRARY} ${prometheus-cpp-core_LIBRARY} ${civetweb_LIBRARY})
pmuagent_folder(selftest USES collect)
# A stripped agent must still be able to name its own workloads.
target_link_options(pmuagent_selftest INTERFACE LINKER:--export-dynamic-symbol=selftest_*)
pmuagent_folder(cli USES collect fleet report selftest
  LIBRARIES CLI11::CLI11)

set_source_files_properties(cli/command_line.cc PROPERTIES COMPILE_DEFINITIONS
                                                           PMUAGENT_VERSION="${PROJECT_VERSION}")
add_library(pmuagent_main OBJECT cli/main.cc)
target_link_libraries(pmuagent_main PUBLIC pmuagent_cli)
add_executable(pmuagent)
target_link_libraries(pmuagent PRIVATE pmuagent_main)
