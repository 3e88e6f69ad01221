// Every program, in one object, because they share their maps. Those whose section begins with `?`
// are only loaded when a run needs them.
#include "bpf/allocations.h"
#include "bpf/calls.h"
#include "bpf/hits.h"
#include "bpf/kernel_names.h"
#include "bpf/moved_code.h"
#include "bpf/overflow.h"
#include "bpf/probed_tasks.h"
#include "bpf/switches.h"
#include "bpf/waits.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
