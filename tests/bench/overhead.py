"""pmuagent beside perf and bpftrace, on the same work. Arguments choose among the parts."""
import json
import os
import pathlib
import re
import shutil
import statistics
import subprocess
import sys
import time

import measure

COMPILES = "while :; do ./bench-clang++ -O2 -c work.cc -o work.o; done"
QUERY = ("create table t(a,b); with recursive c(x) as (select 1 union all select x+1 from c where x<200000) "
         "insert into t select random(), hex(randomblob(30)) from c; create index i on t(b);")
MIXED = (f"{COMPILES} & while :; do sqlite3 :memory: '{QUERY}'; head -c 2000000 /dev/urandom | xz; "
         "python3 -c 'import json; json.loads(json.dumps([{\"a\": str(i)} for i in range(400000)]))'; "
         "ls -lR /usr/include | sort | gzip; done")
FIRST_FRAME = re.compile(r"_start|__libc_start|clone3?\b|start_thread")


def megabytes(*names):
    return sum(os.path.getsize(name) for name in names) / 1e6


def with_range(values):
    return f"{statistics.median(values):.0f} ({min(values):.0f} to {max(values):.0f})"


def round_of_compiles():
    def whole(stacks):
        """Of the weight of stacks that have user frames."""
        return 100 * sum(weight for root, weight in stacks if root) / sum(weight for _, weight in stacks)

    rows = []
    with measure.background(COMPILES) as loop:
        time.sleep(2)
        for name in ("pmuagent", "pmuagent --no-inline"):
            usage = measure.run(f"{name} -e cpu-clock -F 999 -d 12 -p {loop.pid} -o our.folded".split())
            stacks = [(bool(FIRST_FRAME.search(line)) and "[truncated]" not in line, int(line.rsplit(" ", 1)[1]))
                      for line in open("our.folded") if not line.split(";")[1].endswith("_[k]")]
            rows.append((name, usage.cpu_seconds, usage.bpf_seconds, usage.peak_mb, megabytes("our.folded"),
                         whole(stacks)))
        record = measure.run("perf record -q -N -o perf.data -e cpu-clock -F 999 --call-graph dwarf,65528 "
                             f"-p {loop.pid} -- sleep 12".split())
        with open("theirs.txt", "w") as output:
            usage = measure.run(["bpftrace", "-e", 'profile:hz:999 /comm == "bench-clang++"/ '
                                 "{ @[kstack, ustack] = count() } interval:s:12 { exit() }"], stdout=output)
    stacks = [(bool(FIRST_FRAME.search(stack)), int(count))
              for stack, count in re.findall(r"@\[(.*?)\]: (\d+)", open("theirs.txt").read(), re.S)]
    rows.append(("bpftrace, frame pointers", usage.cpu_seconds, usage.bpf_seconds, usage.peak_mb,
                 megabytes("theirs.txt"), whole(stacks)))
    with open("perf.txt", "w") as output:
        script = measure.run("perf script -i perf.data --no-inline --max-stack 512 -F comm,ip,sym".split(),
                             stdout=output)
    stacks = [(bool(FIRST_FRAME.search(stack)), 1) for stack in open("perf.txt").read().split("\n\n")
              if re.search(r"^\s+[0-9a-f]{1,12} ", stack, re.M)]
    rows.append(("perf record, perf script --no-inline", record.cpu_seconds + script.cpu_seconds, 0,
                 max(record.peak_mb, script.peak_mb), megabytes("perf.data", "perf.txt"), whole(stacks)))
    os.remove("perf.data")
    return rows


def compiles():
    rounds = [round_of_compiles() for _ in range(5)]
    rows = []
    for of_tool in zip(*rounds):
        names, *columns = zip(*of_tool)
        shares = [100 * seconds / one[-1][1] for seconds, one in zip(columns[0], rounds)]
        rows.append((names[0], *map(statistics.median, columns), with_range(shares)))
    measure.table("C++ compiles at 999 Hz for 12 s, the median of five rounds",
                  ("", "CPU s", "Of it BPF", "Peak MB", "MB written", "% whole", "% of perf's CPU"), rows)


def sample():
    work = "strain gaps 26 1"  # With main and libc, 30 frames.
    perf = "perf record -q -N -o perf.data -e cpu-clock -F 4999"
    under_bpftrace = f"-c '/usr/bin/taskset -c 0 {work}'"
    tools = {"An empty BPF program": f"bpftrace -e 'profile:hz:4999 {{ }}' {under_bpftrace}",
             "perf, no stack": f"{perf} -- taskset -c 0 {work}",
             "perf, dwarf,65528": f"{perf} --call-graph dwarf,65528 -- taskset -c 0 {work}",
             "bpftrace, frame pointers": "bpftrace -e 'profile:hz:4999 /comm == \"strain\"/ { @[ustack] = count() }' "
                                         + under_bpftrace,
             "pmuagent": f"pmuagent -e cpu-clock -F 4999 -- taskset -c 0 {work}"}
    gaps = {name: [] for name in tools}
    for _ in range(15):
        for name, command in tools.items():
            printed = subprocess.run(f"taskset -c 1 {command}", shell=True, capture_output=True, text=True).stderr
            gaps[name].append(int(re.search(r"gap (\d+)", printed)[1]) / 1000)
    measure.table("Time taken from a thread 30 frames deep, the median of 15 rounds",
                  ("", "µs a sample", "% of perf's with no stack", "% of perf's with DWARF"),
                  [(name, statistics.median(values),
                    *(with_range([100 * own / perfs for own, perfs in zip(values, gaps[other])])
                      for other in ("perf, no stack", "perf, dwarf,65528")))
                   for name, values in gaps.items()])


def daemon():
    interval = int(os.environ.get("BENCH_INTERVAL", 60))
    with measure.background(MIXED), measure.background(
            f"exec pmuagent daemon --allow-pid-namespace --spool spool --interval {interval} "
            "-e '{cpu-clock,page-faults}'") as agent:
        def after_windows(count):
            while len(list(pathlib.Path().glob("spool/*.gz"))) < count:
                time.sleep(1)
            time.sleep(1)
            return measure.look_at(agent.pid)[0]

        first = after_windows(2)
        spent = measure.spent_between(first, after_windows(4))
        window_bytes = statistics.mean(path.stat().st_size for path in sorted(pathlib.Path().glob("spool/*.gz"))[2:])
    measure.table("The daemon, two events at 19 Hz, all cores busy, in its third and fourth window",
                  ("% of the host's CPU", "Of it BPF", "MB with maps", "KB a window"),
                  [(spent.share_of_host(spent.cpu_seconds), spent.share_of_host(spent.bpf_seconds), spent.peak_mb,
                    window_bytes / 1e3)])


def spool():
    """Ten times the rate in a tenth of the time gives windows with as many samples as a minute's."""
    with measure.background(MIXED), measure.background(
            "exec pmuagent daemon --allow-pid-namespace --spool fast --interval 6 -F 190 --max-overhead 100 "
            "--pack-after never -e '{cpu-clock,page-faults}'"):
        while len(windows := sorted(pathlib.Path().glob("fast/*.gz"))) < 47:
            time.sleep(1)
    windows[0].unlink()  # The first is short.
    sizes = {path: path.stat().st_size for path in windows[1:]}
    shutil.copytree("fast", "packed")
    plain, packing = (measure.run(f"pmuagent daemon --spool packed -e cpu-clock --pack-after {age} -- true".split())
                      for age in ("never", "1ms"))
    packed = [size for path, size in sizes.items() if not pathlib.Path("packed", path.name).exists()]
    in_pack = next(pathlib.Path().glob("packed/*.pack")).stat().st_size / len(packed)
    measure.table("The spool of the daemon with two events",
                  ("KB a window", "In a pack", "MB a day", "CPU ms to pack a window", "More MB while packing"),
                  [(statistics.mean(packed) / 1e3, in_pack / 1e3, (1380 * in_pack + 60 * statistics.mean(packed)) / 1e6,
                    1e3 * (packing.cpu_seconds - plain.cpu_seconds) / len(packed), packing.peak_mb - plain.peak_mb)])


def push():
    """As for the spool, windows of a tenth of the length have ten times the rate."""
    sys.path.append(str(pathlib.Path(__file__).parent.parent / "fleet"))
    from receiver import Receiver
    rows = []
    for option in "--pyroscope", "--otlp":
        receiver = Receiver()
        with measure.background(MIXED), measure.background(
                f"exec env no_proxy=127.0.0.1 pmuagent daemon --allow-pid-namespace --spool {option[2:]} --interval 6 "
                f"-F 190 --max-overhead 100 -e '{{cpu-clock,page-faults}}' {option} http://127.0.0.1:{receiver.port}"):
            def wait_for_windows(count):
                while len(list(pathlib.Path(option[2:]).glob("*.gz"))) < count:
                    time.sleep(0.1)
                time.sleep(3)
                return list(receiver.requests)

            first = len(wait_for_windows(2))
            requests = wait_for_windows(8)[first:]
        rows.append((option, sum(int(one.headers["Content-Length"]) for one in requests) / 6e3, len(requests) / 6,
                     len({str(labels) for one in requests for labels, _ in one.series})))
    measure.table("Pushing a window of two events", ("", "KB", "Requests", "Label sets"), rows)


def rings():
    rows = []
    for load, command in ("Compiles", COMPILES), ("One xz", "exec xz -c </dev/urandom >/dev/null"):
        with measure.background(command) as loop:
            usages = [[measure.run(f"pmuagent {mode} -e cpu-clock -F 999 -d 6 -p {loop.pid} -o x.folded".split())
                       for mode in ("", "--no-bpf")] for _ in range(3)]
        rows += [(f"{load}, {name}", statistics.median(one.cpu_seconds for one in side),
                  statistics.median(one.peak_mb for one in side))
                 for name, side in zip(("BPF", "--no-bpf"), zip(*usages))]
    measure.table("At 999 Hz for 6 s", ("", "CPU s", "Peak MB"), rows)


def start():
    def seconds_until_command(*prefix):
        began = time.time()
        printed = subprocess.run(prefix, capture_output=True, text=True).stdout
        return int(re.search(r"^\d{19}$", printed, re.M)[0]) / 1e9 - began

    with measure.background("exec ./bench-sleep 100") as idle:
        tools = {"pmuagent": ("pmuagent -e cpu-clock -- date +%s%N".split(),
                              f"pmuagent -e cpu-clock -d 1 -p {idle.pid}".split()),
                 "perf record": ("perf record -q -N -o perf.data -e cpu-clock -g -- date +%s%N".split(),
                                 f"perf record -q -N -o perf.data -e cpu-clock -g -p {idle.pid} -- sleep 1".split()),
                 "bpftrace": (["bpftrace", "-e", "profile:hz:99 /pid == cpid/ { @[ustack] = count() }",
                               "-c", "/usr/bin/date +%s%N"],
                              ["bpftrace", "-e", 'profile:hz:99 /comm == "bench-sleep"/ { @[ustack] = count() } '
                               "interval:s:1 { exit() }"])}
        rows = []
        for name, (starting, idling) in tools.items():
            usages = [measure.run(idling) for _ in range(3)]
            rows.append((name, statistics.median(seconds_until_command(*starting) for _ in range(5)),
                         statistics.median(usage.cpu_seconds for usage in usages), usages[0].peak_mb))
    measure.table("Starting, and a second on an idle target", ("", "s until it samples", "CPU s", "Peak MB"), rows)


def prepare():
    pathlib.Path("work.cc").write_text(
        "#include <iostream>\n#include <map>\n#include <regex>\nint main() { std::map<std::string, int> m; "
        "for (std::string s; std::cin >> s;) m[s] += std::regex_match(s, std::regex(" + json.dumps("a+b") + ")); }\n")
    for program in ("clang++", "sleep"):  # bpftrace knows its targets by these names.
        os.symlink(shutil.which(program), "bench-" + program)


if __name__ == "__main__":
    prepare()
    for part in sys.argv[1:] or ("compiles", "sample", "daemon", "spool", "push", "rings", "start"):
        if part == "sample":  # Timing would add to each sample.
            sample()
            continue
        with measure.bpf_timing():
            {"compiles": compiles, "daemon": daemon, "spool": spool, "push": push, "rings": rings,
             "start": start}[part]()
