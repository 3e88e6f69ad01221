// Describes V8's builtins, an interpreted function or compiled code, from a process's memory. It
// runs in the sandbox.
#pragma once

#include "agent/target/runtimes/v8/heap.h"

namespace pmuagent {

// From this offset in the code on, it is at that place in a script.
struct V8Position {
  uint32_t code_offset = 0;
  int32_t script_offset = -1;
  int32_t inlining = -1;  // The index of the inlined call, or -1 in the function itself.
};

// `version` is as in pa_v8_layout.
std::vector<V8Position> DecodeV8Positions(StringView table, uint32_t version);

// The description is empty if the code is no longer what BPF saw.
CodeDescription DescribeV8Code(ParserContext& context, ProcessMemory& memory,
                               const pa_code_notice& notice);

}  // namespace pmuagent
