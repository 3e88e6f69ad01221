"""What the benchmarks share."""
import contextlib
import ctypes
import dataclasses
import os
import pathlib
import platform
import re
import resource
import signal
import subprocess
import time


@dataclasses.dataclass
class Usage:
    seconds: float = 0
    process_seconds: float = 0
    bpf_seconds: float = 0
    peak_mb: float = 0  # Resident memory and BPF maps.

    @property
    def cpu_seconds(self):
        return self.process_seconds + self.bpf_seconds

    def share_of_host(self, cpu_seconds):
        """In percent."""
        return 100 * cpu_seconds / self.seconds / os.cpu_count()


def spent_between(first, last):
    return Usage(last.seconds - first.seconds, last.process_seconds - first.process_seconds,
                 last.bpf_seconds - first.bpf_seconds, last.peak_mb)


@contextlib.contextmanager
def bpf_timing():
    """The kernel times BPF programs for as long as this descriptor is open."""
    number, enable_stats = {"x86_64": 321, "aarch64": 280}[platform.machine()], 32
    descriptor = ctypes.CDLL(None).syscall(number, enable_stats, ctypes.create_string_buffer(8), 8)
    if descriptor < 0:
        raise SystemExit("cannot time BPF programs; run as root")
    yield
    os.close(descriptor)


def parsers_below(folder):
    """The /proc folders of the sandbox's processes, which are the descendants that have given up privilege."""
    for children in folder.glob("task/*/children"):
        for child in (pathlib.Path("/proc", pid) for pid in children.read_text().split()):
            if "NoNewPrivs:\t1" in (child / "status").read_text():
                yield child
                yield from parsers_below(child)


def parsers_usage(folder):
    """Their CPU seconds, with those of the ones that have ended, and the MB that they share with no one."""
    seconds = megabytes = 0
    with contextlib.suppress(OSError):
        for parser in parsers_below(folder):
            seconds += int((parser / "schedstat").read_text().split()[0]) / 1e9
            seconds += sum(map(int, (parser / "stat").read_text().split()[15:17])) / os.sysconf("SC_CLK_TCK")
            private_kib = re.findall(r"^Private_\w+:\s+(\d+)", (parser / "smaps_rollup").read_text(), re.M)
            megabytes += sum(map(int, private_kib)) * 1024 / 1e6
    return seconds, megabytes


def look_at(pid):
    """What a running process has used, and holds now. A mapped BPF map counts once."""
    def total(pattern, text):
        return sum(map(int, re.findall(pattern, text, re.M)))

    folder = pathlib.Path(f"/proc/{pid}")
    maps, programs = {}, {}
    for path in (folder / "fdinfo").iterdir():
        with contextlib.suppress(OSError):
            info = path.read_text()
            if "map_type:" in info:
                maps[total(r"^map_id:\s+(\d+)", info)] = total(r"^memlock:\s+(\d+)", info)
            elif "run_time_ns:" in info:
                programs[total(r"^prog_id:\s+(\d+)", info)] = total(r"^run_time_ns:\s+(\d+)", info)
    regions = re.split(r"^(?=[0-9a-f]+-)", (folder / "smaps").read_text(), flags=re.M)
    resident_kib = sum(total(r"^Rss:\s+(\d+)", region) for region in regions if "bpf-map" not in region)
    mapped_kib = sum(total(r"^Rss:\s+(\d+)", region) for region in regions if "bpf-map" in region)
    ran_ns = sum(int(path.read_text().split()[0]) for path in folder.glob("task/*/schedstat"))
    parser_seconds, parser_mb = parsers_usage(folder)
    usage = Usage(time.monotonic(), ran_ns / 1e9 + parser_seconds, sum(programs.values()) / 1e9,
                  (resident_kib * 1024 + sum(maps.values())) / 1e6 + parser_mb)
    return usage, (sum(maps.values()) - mapped_kib * 1024) / 1e6, mapped_kib


def run(command, **options):
    """Runs a command to its end. The usage includes the children that it waited for."""
    start = time.monotonic()
    process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options})
    usage, unmapped_mb, most_mapped_kib, peak_kib, peak_with_parsers_mb = Usage(), 0, 0, 0, 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with contextlib.suppress(OSError):
            now, unmapped_now, mapped_kib = look_at(process.pid)
            usage.bpf_seconds = max(usage.bpf_seconds, now.bpf_seconds)
            peak_with_parsers_mb = max(peak_with_parsers_mb, now.peak_mb)
            # What is unmapped on the way out is already in the resident peak, and must not count twice.
            if unmapped_now > 0 and mapped_kib >= most_mapped_kib:
                unmapped_mb, most_mapped_kib = unmapped_now, mapped_kib
            status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
            peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
        time.sleep(0.1)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        raise SystemExit(f"{command} failed with status {process.returncode}")
    usage.seconds = time.monotonic() - start
    usage.process_seconds = ended[2].ru_utime + ended[2].ru_stime
    # A child's own figure begins at its parent's.
    if ended[2].ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        peak_kib = ended[2].ru_maxrss
    usage.peak_mb = max(peak_kib * 1024 / 1e6 + unmapped_mb, peak_with_parsers_mb)
    return usage


@contextlib.contextmanager
def background(script, **options):
    process = subprocess.Popen(["sh", "-c", script], **{"stdout": subprocess.DEVNULL, **options},
                               start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def table(title, headings, rows):
    def text(cell):
        return str(cell) if not isinstance(cell, float) else f"{cell:.0f}" if cell >= 100 else f"{cell:.3g}"

    print(f"\n{title}\n\n| " + " | ".join(headings) + " |\n|" + " --- |" * len(headings))
    for row in rows:
        print("| " + " | ".join(map(text, row)) + " |", flush=True)
