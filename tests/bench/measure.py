"""What the benchmarks share."""
import dataclasses
import os
import subprocess
import time


@dataclasses.dataclass
class Usage:
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(command, **options):
    """Runs a command to its end. The usage includes the children that it waited for."""
    start = time.monotonic()
    process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed with status {process.returncode}")
    return Usage(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def table(title, headings, rows):
    print(f"\n{title}\n\n| " + " | ".join(headings) + " |\n|" + " --- |" * len(headings))
    for row in rows:
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
              flush=True)
