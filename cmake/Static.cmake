# The target pmuagent-static: one file that needs no library. It is linked from the agent's own
# libraries, Debian's static ones, and the two that scripts/static-libraries builds.
set(built ${PROJECT_SOURCE_DIR}/build/static-libraries/${PMUAGENT_DEBIAN_ARCH})

# It has its own objects in the place of the libraries that are called pmuagent_*_dynamic.
add_executable(pmuagent-static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:pmuagent_main>)
foreach(source ${PMUAGENT_STATIC_SOURCES})
  target_sources(pmuagent-static PRIVATE agent/${source})
endforeach()
set_target_properties(pmuagent-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
target_compile_definitions(pmuagent-static PRIVATE PMUAGENT_STATIC SPDLOG_FMT_EXTERNAL FMT_HEADER_ONLY)
target_compile_options(pmuagent-static PRIVATE -Wno-unused-function)

get_property(folders GLOBAL PROPERTY PMUAGENT_FOLDERS)
add_dependencies(pmuagent-static ${folders})
list(TRANSFORM folders REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE own_libraries)
set_target_properties(pmuagent-static PROPERTIES LINK_DEPENDS "${own_libraries}")
get_filename_component(system ${re2_LIBRARY} DIRECTORY)
file(GLOB abseil ${system}/libabsl_*.a)
list(FILTER abseil EXCLUDE REGEX "test|flags|mock|matchers")
# Debian 13's RE2 needs these.
file(GLOB icu ${system}/libicuuc.a ${system}/libicudata.a)
target_link_libraries(
  pmuagent-static
  PRIVATE pmuagent_options -Wl,--start-group ${own_libraries} ${abseil} ${icu}
          ${built}/libcurl.a ${built}/libprometheus-cpp-core.a
          bpf bz2 capstone crypto deflate dw elf event_core event_extra iberty lzma ncursesw pfm re2
          seccomp ssl tinfo unistring z zstd -Wl,--end-group)
target_link_options(pmuagent-static PRIVATE -static-pie -s LINKER:--gc-sections,-z,pack-relative-relocs
                    LINKER:--export-dynamic-symbol=selftest_*)
# Capstone's tables for the other architectures would be a quarter of the file.
foreach(architecture ARM BPF EVM M680X M68K MOS65XX Mips PPC RISCV SH Sparc SystemZ TMS320C64x TRICORE
                     WASM XCore)
  target_link_options(pmuagent-static PRIVATE LINKER:--defsym=${architecture}_global_init=abort
                      LINKER:--defsym=${architecture}_option=abort)
endforeach()
