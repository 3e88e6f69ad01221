// Picks from the kernel's BTF the few types that our BPF programs read. libbpf searches all of the
// kernel's 150,000 types once for each of ours, which took a third of the time to start. It runs
// once, before the programs are loaded.
#pragma once

#include "agent/base/fd.h"
#include "agent/base/status.h"

struct btf;

namespace pmuagent {

// Writes to `file` a BTF for libbpf's `btf_custom_path`. It has the kernel's types that are named
// like those in `ours`, and the types of their members. Every pointer in it points to void.
absl::Status WriteRelocationTypes(const btf& ours, const Fd& file);

}  // namespace pmuagent
