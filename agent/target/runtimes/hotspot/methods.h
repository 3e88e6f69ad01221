// Reads the name and the line numbers of a Java method from a JVM's memory, in the sandbox.
#pragma once

#include "agent/target/process/process_memory.h"
#include "agent/target/runtimes/code_description.h"
#include "agent/target/runtimes/hotspot/shared.h"

namespace pmuagent {

// A number in the JVM's compressed streams: up to five bytes, of which all but the last are large.
uint32_t ReadJvmNumber(ByteReader& reader, uint32_t java_version);

// `java/util/Map$Entry` is `java.util.Map$Entry`. What differs from run to run in the name of a
// lambda's class is left out.
std::string JavaClassName(StringView internal_name);

struct JavaMethod {
  SourceFunction function;                           // Its name is empty if it cannot be read.
  std::vector<std::pair<uint32_t, uint32_t>> lines;  // Where each begins in the bytecode, sorted.

  uint32_t LineAt(uint32_t bytecode_index) const;
};

JavaMethod ReadJavaMethod(ProcessMemory& memory, const pa_hotspot_layout& layout, uint64_t method);

}  // namespace pmuagent
