"""The agent's time and memory at a usual size and at ten times it."""
import subprocess

import measure


def program_of(functions):
    """Each of its functions runs for a moment."""
    with open("many.s", "w") as source:
        for number in range(functions):
            print(f".globl f{number}\n.type f{number},@function\nf{number}:\n.cfi_startproc\n.fill 40,4,0x90909090\n"
                  f"ret\n.cfi_endproc\n.size f{number},.-f{number}", file=source)
        print(".data\n.globl all\nall:", *(f".quad f{number}" for number in range(functions)),
              '.section .note.GNU-stack,""', sep="\n", file=source)
    main = f"extern void (*all[])(void); int main() {{ for (long i = 0; i < 1e8; i++) all[i / 100 % {functions}](); }}"
    subprocess.run(["gcc", "-O1", "-o", f"many{functions}", "many.s", "-xc", "-"], input=main.encode(), check=True)
    return f"./many{functions}"


def main():
    clock = "-e cpu-clock -F 999"
    rows = []
    for name, size, events, command in (
            ("Distinct stacks", 20_000, "-e syscalls:sys_enter_getppid", lambda size: f"strain stacks {size} 0"),
            ("Processes a second, for 5 s", 100, clock, lambda size: f"strain processes {size} 5"),
            ("Mappings", 5_000, clock, lambda size: f"strain mappings {size} 3"),
            ("Functions in the binary", 20_000, clock, program_of),
            ("Seconds", 3, clock, lambda size: f"workload many_stacks {size * 1000}")):
        cells = []
        for scaled in (size, 10 * size):
            # By --pid, so that the workload's own time and memory are not counted.
            with measure.background(f"sleep 0.7; exec {command(scaled)}", stderr=subprocess.DEVNULL) as work:
                usage = measure.run(f"pmuagent {events} -p {work.pid} -o p.pb.gz".split())
            cells += [usage.cpu_seconds, usage.peak_mb]
        rows.append((f"{name}: {size:,}", *cells))
    measure.table("Growth", ("Usual size", "CPU s", "MB", "CPU s at 10 times", "MB at 10 times"), rows)


if __name__ == "__main__":
    main()
