find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

add_library(test_support INTERFACE)
target_compile_definitions(test_support INTERFACE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
# The tests are the two largest files of the build, and this halves their time to compile.
target_compile_options(test_support INTERFACE $<$<CONFIG:Release>:-Og>)
target_link_libraries(test_support INTERFACE GTest::gmock GTest::gtest_main pmuagent_base
                                             nlohmann_json::nlohmann_json)

# Without frame pointers, as distributions build.
set(workloads workload traced strain data suspect probed gated)
if(PMUAGENT_BPF_ARCH STREQUAL x86)
  list(APPEND workloads scripted scripted-static)
endif()
list(APPEND workloads workload-static)
foreach(program ${workloads})
  string(REPLACE -static "" source ${program})
  add_executable(${program} workloads/${source}.c)
  target_compile_options(${program} PRIVATE -O2 -g -Wall -fomit-frame-pointer -fno-optimize-sibling-calls
                                            -fasynchronous-unwind-tables)
  if(PMUAGENT_BPF_ARCH STREQUAL arm64)
    target_compile_options(${program} PRIVATE -mbranch-protection=pac-ret)
  endif()
  target_link_libraries(${program} PRIVATE Threads::Threads)
  if(program MATCHES "-static$")
    target_link_options(${program} PRIVATE -static)
    set_target_properties(${program} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endforeach()

# scripts/lint checks it as it does the BPF programs.
add_library(sampler_in_user_space OBJECT unit/bpf/sampler.c)
set_target_properties(sampler_in_user_space PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(sampler_in_user_space PRIVATE __TARGET_ARCH_${PMUAGENT_BPF_ARCH})
set_source_files_properties(unit/bpf/sampler.c PROPERTIES COMPILE_OPTIONS
                            "-fno-strict-aliasing;-Wno-unused-parameter;-Wno-unknown-pragmas")
target_link_libraries(sampler_in_user_space PRIVATE pmuagent_options sampler)

# Each stage's tests are compiled as one file, so that an edit rebuilds only those.
file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*.cc)
add_executable(unit_tests ${unit_sources} fuzz/parsers.cc)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source ${unit_sources})
  string(REGEX REPLACE "^unit/([a-z]+).*" "\\1" stage ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${stage})
endforeach()
target_link_libraries(unit_tests PRIVATE sampler_in_user_space test_support pmuagent_fleet pmuagent_loading pmuagent_source
                                         pmuagent_stat)

if(PMUAGENT_SANITIZERS)
  # Unoptimised, its loops over each byte of a chunk would take most of the time.
  target_compile_options(pmuagent_unwind PRIVATE -O2)
endif()
if(PMUAGENT_SANITIZERS MATCHES fuzzer)
  add_executable(fuzz_parsers fuzz/parsers.cc)
  target_link_libraries(fuzz_parsers PRIVATE pmuagent_recorder pmuagent_loading pmuagent_source)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
endif()

file(GLOB_RECURSE live_sources CONFIGURE_DEPENDS live/*.cc)
add_executable(live_tests ${live_sources})
target_link_libraries(live_tests PRIVATE test_support PkgConfig::libbpf)
add_dependencies(live_tests pmuagent ${workloads})
# An emulated guest would take minutes to compile this.
set(classes ${PROJECT_BINARY_DIR}/classes)
add_custom_command(OUTPUT ${classes}/Chain.class DEPENDS workloads/java/Chain.java
                   COMMAND javac --release 11 -d ${classes} ${CMAKE_CURRENT_SOURCE_DIR}/workloads/java/Chain.java)
target_sources(live_tests PRIVATE ${classes}/Chain.class)
target_compile_definitions(live_tests PRIVATE JAVA_CLASSES="${classes}")

# The agent with its BPF programs from each versioned clang that is installed. The skeleton's one
# user is compiled again, and the linker prefers that to the library's.
file(GLOB compilers CONFIGURE_DEPENDS /usr/bin/clang-[0-9][0-9])
foreach(compiler ${compilers})
  get_filename_component(name ${compiler} NAME)
  pmuagent_bpf_skeleton(sampler_${name} ${compiler} ${PROJECT_BINARY_DIR}/generated/${name})
  add_library(loader_${name} OBJECT EXCLUDE_FROM_ALL ../agent/collect/kernel/bpf_object.cc)
  set_target_properties(loader_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(loader_${name} PRIVATE sampler_${name} pmuagent_base PkgConfig::libbpf)
  add_executable(pmuagent-${name} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:pmuagent_main>)
  target_link_libraries(pmuagent-${name} PRIVATE loader_${name} pmuagent_cli)
endforeach()

add_executable(drain_bench EXCLUDE_FROM_ALL bench/drain_bench.cc)
target_link_libraries(drain_bench PRIVATE pmuagent_recorder)

if(PMUAGENT_BPF_ARCH STREQUAL x86)
  add_executable(capture_sample EXCLUDE_FROM_ALL fixtures/runtimes/capture.cc)
  target_link_libraries(capture_sample PRIVATE pmuagent_recorder)
  target_link_options(capture_sample PRIVATE -Wl,--wrap=pread)
endif()

include(GoogleTest)
function(add_tests kind filter)
  gtest_discover_tests(${kind}_tests DISCOVERY_MODE PRE_TEST TEST_FILTER ${filter}
                       PROPERTIES LABELS ${kind} TIMEOUT 300 ${ARGN})
endfunction()
add_tests(unit *)
# Tests run side by side, with the same pids in their namespaces, so those with perf maps take turns.
set(with_perf_maps PerfMaps.*:*ForPerf:Jitdump.OfNode:Shortages.ALargePerfMap*)
# These see the probes and the BPF programs of every other.
set(alone ProbeScope.LeavesNoDefinitionBehind:OwnCost.*:Hits.*)
# These allow no late probe, and the threads that another agent holds can keep theirs from a CPU.
string(APPEND alone :ProbeScope.AProgramThatJoinsAtItsExec*:ProbeScope.HasEveryHitOfChildrenHowever*)
# These stop their agent for a process's whole life. Its side-band rings get the forks and mappings
# of the whole host, so those of other tests would fill them meanwhile.
string(APPEND alone :*/LinkedAndDeletedBeforeTheAgentLooks:Shortages.ABurstOfFaults*)
add_tests(live -${with_perf_maps}:${alone})
add_tests(live ${with_perf_maps} RESOURCE_LOCK perf_maps)
add_tests(live ${alone} RUN_SERIAL ON)
