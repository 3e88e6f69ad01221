"""What each hit, call and context switch costs the thread that it happens to."""
import subprocess

import measure

PIN = "taskset -c 0 traced "


def nanoseconds_each(arguments, workload):
    """The least of three runs, as the workload times itself."""
    command = (["pmuagent", *arguments.split(), "--"] if arguments else []) + workload.split()
    runs = [subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(3)]
    return min(int(line.split()[1]) for err in runs for line in err.splitlines() if line.startswith("took "))


def main():
    quiet = "-F 19 -e {cpu-clock,faults}"
    hit, call, switch = (PIN + "ask_parent 200000", 200_000), (PIN + "ask_parent 50000", 50_000), \
        (PIN + "switches 100000", 200_000)
    rows = []
    for name, arguments, (workload, count) in (
            ("Tracepoint, with a stack", "-e syscalls:sys_enter_getppid", hit),
            ("Tracepoint, `period=100`", "-e syscalls:sys_enter_getppid/period=100/", hit),
            ("Any other system call, while one is an event", "-e syscalls:sys_enter_reboot", hit),
            ("uprobe, with a stack", "-e uprobe:libc:getppid", call),
            ("Traced call, two members", "trace libc:getppid -e {cpu-clock,faults}", call),
            ("Switch, `--exact`, two members", quiet + " --exact", switch),
            ("Switch, `:S`, two members", quiet + ":S", switch),
            ("Switch, `--off-cpu`", "-F 99 -e cpu-clock --off-cpu", switch),
            ("Switch, `--off-cpu --wakers`", "-F 99 -e cpu-clock --off-cpu --wakers", switch),
            ("A `malloc` and its `free`, `--allocations`", quiet + " --allocations",
             (PIN + "allocations 50000", 50_000))):
        alone = nanoseconds_each("", workload)
        rows.append((name, round(alone / count), round((nanoseconds_each(arguments, workload) - alone) / count)))
    measure.table("Cost in nanoseconds", ("Each", "Alone", "Added"), rows)


if __name__ == "__main__":
    main()
