"""The cost of a sample and the agent's memory, while each of Debian's runtimes runs a real program."""
import contextlib
import json
import pathlib
import shlex
import subprocess
import sys
import tempfile
import time

from measure import background, bpf_timing, look_at, table

sys.path.append(str(pathlib.Path(__file__).resolve().parents[1] / "runtimes"))
from harness import builds_of  # noqa: E402
from real_programs import REAL_PROGRAMS  # noqa: E402

SECONDS, FREQUENCY = 20, 99


def measure(name, command):
    """The program runs again and again, so the figures include learning each new process."""
    with background(f"while :; do {shlex.join(map(str, command))}; done", stderr=subprocess.DEVNULL) as load, \
            subprocess.Popen(["pmuagent", "-e", "cpu-clock", "-F", str(FREQUENCY), "-d", str(SECONDS + 2), "-p",
                              str(load.pid), "--with-children", "-o", "run.json"], stderr=subprocess.DEVNULL) as agent:
        time.sleep(1)
        first = look_at(agent.pid)[0]
        time.sleep(SECONDS)
        last = look_at(agent.pid)[0]
    profile = json.loads(pathlib.Path("run.json").read_text())
    in_kernel, in_agent = (profile["agent"][f"samples_finished_in_{place}"] for place in ("kernel", "agent"))
    samples = (in_kernel + in_agent) * SECONDS / profile["duration_s"]
    weights = [(stack["values"]["cpu-clock"], len(stack["frames"])) for stack in profile["stacks"]]
    return [name, round(sum(weight * depth for weight, depth in weights) / sum(weight for weight, _ in weights)),
            (last.bpf_seconds - first.bpf_seconds) / samples * 1e6,
            (last.process_seconds - first.process_seconds) / samples * 1e6,
            f"{in_kernel / (in_kernel + in_agent):.1%}", last.peak_mb]


def rows():
    yield measure("xz, for comparison", ["sh", "-c", "xz -9 </usr/bin/perl"])
    for command, real_program in REAL_PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            program = builds_of(command)[0].program
            yield measure(f"{real_program.__name__} on {command}", [program, *real_program(program)])


with bpf_timing():
    table(f"Each runtime at {FREQUENCY} Hz", ["Program", "Frames", "BPF, µs per sample", "Agent, µs per sample",
                                              "Finished in the kernel", "Memory, MB"], rows())
