cmake_minimum_required(VERSION 3.22)
project(pmuagent VERSION 0.2.0 LANGUAGES C CXX)

option(PMUAGENT_TESTS "Build the tests" ON)
option(PMUAGENT_WERROR "Treat compiler warnings as errors" OFF)
set(PMUAGENT_SANITIZERS "" CACHE STRING "A value for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# A folder is compiled as one file, so that the compiler and the linter parse its headers once.
option(CMAKE_UNITY_BUILD "Compile each folder as one file" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(absl REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(package capstone libbpf>=1.1 libdw libelf liblzma libzstd zlib)
  string(REGEX REPLACE ">=.*" "" name ${package})
  pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${package})
endforeach()
foreach(library deflate event_core event_extra iberty ncursesw prometheus-cpp-core re2 seccomp tinfo unistring)
  find_library(${library}_LIBRARY ${library} REQUIRED)
endforeach()
find_path(curl_INCLUDE_DIR curl/curl.h REQUIRED)
find_path(pfm_INCLUDE_DIR perfmon/pfmlib.h REQUIRED)
find_path(protozero_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(toml_INCLUDE_DIR toml++/toml.h REQUIRED)

add_library(pmuagent_options INTERFACE)
target_include_directories(pmuagent_options INTERFACE ${PROJECT_SOURCE_DIR}
                                                      ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(pmuagent_options INTERFACE _GLIBCXX_ASSERTIONS)
target_compile_options(
  pmuagent_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers -fstack-protector-strong
                             -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
                             $<$<BOOL:${PMUAGENT_WERROR}>:-Werror>)
target_link_options(pmuagent_options INTERFACE LINKER:-z,relro,-z,now)
if(NOT PMUAGENT_SANITIZERS)
  # FORTIFY needs an optimiser, and it would hide calls from the sanitizers.
  target_compile_options(pmuagent_options INTERFACE -U_FORTIFY_SOURCE
                                                    $<$<CONFIG:Release>:-D_FORTIFY_SOURCE=3>)
else()
  target_compile_options(pmuagent_options INTERFACE -fsanitize=${PMUAGENT_SANITIZERS}
                                                    -fno-sanitize-recover=all)
  target_link_options(pmuagent_options INTERFACE -fsanitize=${PMUAGENT_SANITIZERS})
endif()

include(cmake/Bpf.cmake)
include(cmake/Page.cmake)
include(cmake/Syscalls.cmake)
pmuagent_bpf_skeleton(sampler ${PMUAGENT_BPF_CLANG} ${PROJECT_BINARY_DIR}/generated)
# The static file has its own build of these.
set(PMUAGENT_STATIC_SOURCES base/log.cc base/name_service.cc plan/events/libpfm_events.cc base/http_client.cc
                            base/libelf_search_trees.cc render/source/disassembler.cc)
add_subdirectory(agent)
if(PMUAGENT_SANITIZERS)
  target_compile_definitions(pmuagent_sandbox PRIVATE PMUAGENT_SANITIZED)
endif()

include(cmake/Static.cmake)
include(cmake/Package.cmake)

if(PMUAGENT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
