// Describes an interpreted method, a compiled one or a blob of stubs, from a JVM's memory. It runs
// in the sandbox.
#pragma once

#include "agent/target/runtimes/hotspot/methods.h"

namespace pmuagent {

// The description is empty if the code is no longer what BPF saw.
CodeDescription DescribeHotSpotCode(ParserContext& context, ProcessMemory& memory,
                                    const pa_code_notice& notice);

}  // namespace pmuagent
