// Reads the name and the lines of a Ruby method or block from the process, in the sandbox.
#pragma once

#include "agent/target/process/process_memory.h"
#include "agent/target/runtimes/code_description.h"
#include "agent/target/runtimes/ruby/shared.h"

namespace pmuagent {

// The description is empty if the code is no longer what BPF saw.
CodeDescription DescribeRubyCode(ParserContext& context, ProcessMemory& memory,
                                 const pa_code_notice& notice);

}  // namespace pmuagent
