"""The agent under strain: it stays up and within its budgets, and its books say what was lost.

STRESS=short gives the form that CI runs. scripts/test gives it a pid namespace of its own.
"""
import contextlib
import gzip
import json
import os
import pathlib
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import unittest

sys.path.append(str(pathlib.Path(__file__).parent.parent / "bench"))
import measure  # noqa: E402

SHORT = os.environ.get("STRESS") == "short"
SECONDS = 3 if SHORT else 15
HITS = "syscalls:sys_enter_getppid"
MB_PER_CPU = 1.5


class StressTest(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))

    def books_of(self, path):
        """Checks that they balance, and that the stacks add up to them."""
        stored = gzip.decompress(pathlib.Path(path).read_bytes())
        events, columns = ([json.loads(text) for text in re.findall(rb"#pmuagent %b (\{.*?\})" % kind, stored)]
                           for kind in (b"event", b"column"))
        self.assertTrue(events)
        for event, column in zip(events, columns):
            self.assertEqual(event["total"], sum(event[entry] for entry in
                                                 ("attributed", "idle", "filtered", "lost", "unsampled")), event)
            self.assertEqual(column["sum"], event["attributed"] + event["lost"], event)
        return {event["name"]: event for event in events}

    def record(self, arguments, most_mb, prefix=""):
        with open("log", "w") as log:
            usage = measure.run(f"{prefix} pmuagent -o p.pb.gz {arguments}".split(), stderr=log)
        self.log = pathlib.Path("log").read_text()
        print(f"{usage.peak_mb:.0f} MB ", end="", file=sys.stderr)
        self.assertLess(usage.peak_mb, most_mb + MB_PER_CPU * os.cpu_count())
        return self.books_of("p.pb.gz")

    def weight(self, event, pattern):
        folded = subprocess.check_output(f"pmuagent report p.pb.gz --format folded --value {event}".split(), text=True)
        return sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines() if re.search(pattern, line))

    def test_a_thousand_short_processes_a_second(self):
        books = self.record(f"-F 999 -e {{cpu-clock,faults}} --exact -- strain processes 1000 {SECONDS}", 150)
        self.assertEqual(books["cpu-clock"]["lost"], 0)
        self.assertLess(self.weight("cpu-clock", r"\[truncated\]") / books["cpu-clock"]["attributed"], 0.1)

    def test_two_thousand_threads(self):
        books = self.record(f"-F 99 -e cpu-clock --off-cpu --sort tid -- strain threads 2000 {SECONDS}", 120)
        waited = books["off-cpu"]["total"] + books["run-queue"]["total"]
        self.assertAlmostEqual(waited / (2000 * SECONDS * 1e9), 1, delta=0.25)

    def test_a_million_distinct_stacks(self):
        count = 100_000 if SHORT else 1_000_000
        books = self.record(f"-e {HITS} -- strain stacks {count} 0", 150 if SHORT else 350)[HITS]
        self.assertEqual(books["attributed"] + books["lost"], count)
        self.assertEqual(books["lost"] != 0, "[lost]" in self.log)
        self.assertNotIn("--stack-mib", self.log)

    def test_a_memory_cap(self):
        books = self.record(f"-e {HITS} -- strain stacks 300000 0", 130, "prlimit --data=100000000")[HITS]
        self.assertEqual(books["attributed"] + books["lost"], 300_000)
        self.assertGreater(books["attributed"], 10_000)
        self.assertIn("--stack-mib", self.log)

    def test_the_highest_rate_that_the_kernel_allows(self):
        rate = pathlib.Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text()
        # On one CPU, so that the machine keeps another for itself.
        books = self.record(f"-e cpu-clock -F {rate} -C 0 -d {SECONDS} -- taskset -c 0 workload plain 100000", 100)
        self.assertGreater(books["cpu-clock"]["samples"], SECONDS * min(int(rate), 20_000) / 4)

    def test_every_ring_and_map_too_small(self):
        books = self.record("-F 999 -e {cpu-clock,faults} --exact --map-entries 2 --ring-kib 4 --side-band-kib 8 "
                            f"--rules-kib 1024 -- strain processes 1000 {SECONDS}", 100)
        self.assertGreater(books["cpu-clock"]["lost"], 0)
        self.assertIn("[lost]", self.log)

    def test_the_agent_stopped_and_continued(self):
        pause = 3 if SHORT else 10
        with measure.background(f"exec pmuagent -F 1999 -e cpu-clock -o p.pb.gz -- sh -c 'touch began; "
                                f"strain stacks 100000 {pause + 2}' 2>log") as agent:
            while not os.path.exists("began"):
                time.sleep(0.05)
            agent.send_signal(signal.SIGSTOP)
            time.sleep(pause)
            agent.send_signal(signal.SIGCONT)
            self.assertEqual(agent.wait(60), 0)
        books = self.books_of("p.pb.gz")["cpu-clock"]
        self.assertGreater(books["attributed"] + books["lost"], pause * 0.7e9)
        self.assertRegex(pathlib.Path("log").read_text(), r"\[lost\]|\[truncated\]")

    def test_a_long_daemon_stays_flat_and_leaves_nothing_behind(self):
        seconds = 30 if SHORT else int(os.environ.get("STRESS_SECONDS", 1200))
        churn = ("strain processes 300 100000 & i=0; while :; do i=$((i + 1)); cp $(command -v workload) w$i; "
                 "./w$i plain 20; rm -f w$((i - 20)); python3 -c 'sum(range(100000))'; done")
        with measure.background(churn), measure.background(
                "exec pmuagent daemon --allow-pid-namespace --spool spool --spool-size 2M --interval 500ms -F 199 "
                "--max-overhead 100 --exact --off-cpu -e '{cpu-clock,faults}' 2>log") as agent:
            megabytes, descriptors = [], []
            for _ in range(30):
                time.sleep(seconds / 30)
                megabytes.append(measure.look_at(agent.pid)[0].peak_mb)
                descriptors.append(len(os.listdir(f"/proc/{agent.pid}/fd")))
            held = set()
            for path in pathlib.Path(f"/proc/{agent.pid}/fdinfo").iterdir():
                with contextlib.suppress(OSError):
                    held.update(re.findall(r"^(map|prog|link)_id:\s+(\d+)", path.read_text(), re.M))
        for name, values, slack in (("MB", megabytes, 4), ("descriptors", descriptors, 60)):
            middle, last = statistics.median(values[15:22]), statistics.median(values[23:])
            print(f"{name} {middle:.0f} to {last:.0f} ", end="", file=sys.stderr)
            self.assertLess(last, middle + slack)
        for window in pathlib.Path("spool").glob("*.pb.gz"):
            self.books_of(window)
        self.assertGreater(len(held), 20)
        for _ in range(200):
            held = {(kind, number) for kind, number in held
                    if subprocess.run(["bpftool", kind, "show", "id", number], capture_output=True).returncode == 0}
            time.sleep(0.1 if held else 0)
        self.assertEqual(held, set())


if __name__ == "__main__":
    unittest.main()
