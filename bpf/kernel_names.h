// Names an address of the kernel for the agent.
#pragma once

#include "bpf/common.h"

SEC("raw_tp")
int name_kernel_address(struct bpf_raw_tracepoint_args* context) {
  static const char format[] = "%ps";
  __u64 address = context->args[0];
  const long bytes =
      bpf_snprintf(state.kernel_name, sizeof(state.kernel_name), format, &address, sizeof(address));
  return bytes < 0 ? bytes : 0;
}
