"""What the tests of every runtime share: its builds, and recordings of tests/workloads/chain.*."""
import contextlib
import dataclasses
import json
import os
import pathlib
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests" / "workloads"
# A stripped binary may be named like its language, but the offsets of its code are larger.
UNNAMED = r"\[((anon|jvm|js)[a-z ]*\+0x|(python|ruby|php|perl)\+0x[0-9a-f]{1,4}\])"


@dataclasses.dataclass
class Build:
    name: str
    program: pathlib.Path


def builds_of(command):
    """Debian's build, and those of builds.txt. VERSIONS=ci leaves out the ones in between."""
    folder = "/usr/lib/jvm/default-java/bin" if command == "java" else "/usr/bin"
    builds = [Build("debian", pathlib.Path(folder, command))]
    for line in pathlib.Path(__file__).with_name("builds.txt").read_text().splitlines():
        its_command, package, *marks = line.split()
        if its_command == command and os.environ.get("VERSIONS", "all") in ["all", *marks]:
            name = package.replace("=", "-")
            builds.append(Build(name, ROOT / "build" / "conda" / name / "bin" / command))
    return builds


def cases_for_each_build(cases):
    """A `load_tests` that runs the cases with each build of their runtime."""
    def load_tests(loader, tests, pattern):
        return unittest.TestSuite(
            loader.loadTestsFromTestCase(type(build.name, (cases, unittest.TestCase),
                                              {"program": build.program, "__module__": cases.__module__}))
            for build in builds_of(cases.command))
    return load_tests


class Recording:
    def __init__(self, arguments, event="cpu-clock", meanwhile=lambda agent: None):
        events = ["--off-cpu"] if event == "off-cpu" else ["-e", event, "-F", "1999"]
        with subprocess.Popen(["pmuagent", "-o", "run.json", "-o", "run.pb.gz", *events, *map(str, arguments)],
                              stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="replace") as agent:
            meanwhile(agent)
            self.output, errors = agent.communicate()
        assert agent.returncode == 0, self.output[-999:] + errors
        profile = json.loads(pathlib.Path("run.json").read_text())
        self.warnings, self.agent = profile["warnings"], profile["agent"]
        assert not any("BPF cannot be used" in warning for warning in self.warnings), self.warnings
        # A stack is `;`-joined, and begins with the reason if it is cut.
        self.stacks = [(";".join([stack.get("cut_reason", "whole"), *stack["frames"], ""]), stack["values"][event])
                       for stack in profile["stacks"] if stack["values"].get(event)]

    def weight(self, *patterns):
        return sum(weight for stack, weight in self.stacks if all(re.search(pattern, stack) for pattern in patterns))

    def heaviest(self, among="", but=None):
        chosen = [(weight, stack) for stack, weight in self.stacks
                  if re.search(among, stack) and not (but and re.search(but, stack))]
        return "".join(f"\n{weight / self.weight():.2%} {stack}" for weight, stack in sorted(chosen)[:-6:-1])

    @staticmethod
    def share_in_table(key, row, column="self"):
        table = subprocess.check_output(["pmuagent", "report", f"--sort={key}", "--value=cpu-clock", "--rows=0",
                                         "run.pb.gz"], text=True)
        return sum(float(re.findall(r"([\d.]+)%", line)[column != "self"]) / 100
                   for line in table.splitlines() if line.endswith(row))

    @staticmethod
    def lines():
        """The share of each `function file:line` with its callees, as pprof reads it."""
        top = subprocess.check_output(["go", "tool", "pprof", "-top", "-lines", "-symbolize=none", "-sample_index=0",
                                       "-nodecount=0", "run.pb.gz"], text=True, stderr=subprocess.DEVNULL)
        return [(place, float(share) / 100) for share, place in re.findall(r"%.*%.* ([\d.]+)% +(.*)", top)]


class ChainCases:
    """The cases that every runtime has. A subclass sets the attributes, and adds cases of its own."""
    command = ""
    source = pathlib.Path()
    first_frame = "_start"
    hot_line_options = []

    def frame(self, function):
        return f"{function} ({self.source.name})"

    def start_of(self, options):
        return [self.program, *options, self.source]

    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def chain(self, *functions):
        """A pattern for these calls with no frame between them, or with any where `...` stands."""
        return "".join("(;.*)?" if function is ... else ";" + re.escape(self.frame(function))
                       for function in functions) + ";"

    def callers(self, *functions):
        """A pattern for a whole stack that goes on below main;outer;middle with these calls."""
        return f"^whole;{self.first_frame}(;.*)?" + self.chain("main", "outer", "middle", *functions)

    @contextlib.contextmanager
    def running(self, command):
        with subprocess.Popen(command) as process:
            try:
                while not os.path.exists("ready"):
                    self.assertIsNone(process.poll())
                    time.sleep(0.02)
                yield process
            finally:
                process.kill()
                os.remove("ready")

    def attach(self, work, *options, event="cpu-clock", seconds=0.7):
        """Records a process that was running before the agent."""
        with self.running([*self.start_of(options), work, "99000"]) as process:
            return Recording(["-d", seconds, "-p", process.pid], event)

    def attach_with_delays(self, work, *options, bpf=True):
        """Keeps stopping the agent, as a busy host does, so that code is gone before it reads its names."""
        def stop_now_and_then(agent):
            # Each stop makes the kernel's verifier start over, so they begin once a program is attached.
            has_link = ["grep", "-qrs", "^link_type:.perf", f"/proc/{agent.pid}/fdinfo"]
            while bpf and agent.poll() is None and subprocess.call(has_link) != 0:
                continue
            delays = random.Random(1)
            while agent.poll() is None:
                agent.send_signal(signal.SIGSTOP)
                time.sleep(delays.uniform(0, 0.04))
                agent.send_signal(signal.SIGCONT)
                time.sleep(0.005)

        with self.running([*self.start_of(options), work, "99000"]) as process:
            return Recording([*([] if bpf else ["--no-bpf"]), "-d", 3, "-p", process.pid], meanwhile=stop_now_and_then)

    def launch(self, work, *options, milliseconds=700):
        return Recording(["--", *self.start_of(options), work, milliseconds])

    def assert_share(self, run, pattern, least=0.95, among=""):
        """Of the weight of the stacks that match `among`."""
        self.assertGreater(run.weight(among), 0, run.heaviest())
        self.assertGreaterEqual(run.weight(among, pattern) / run.weight(among), least,
                                f"\n{pattern}{run.heaviest(among, but=pattern)}\n{run.warnings}")

    def assert_line(self, function, comment, least):
        """That the last recording has the function at the line with that comment."""
        number = next(number for number, line in enumerate(self.source.read_text().splitlines(), 1) if comment in line)
        lines = Recording.lines()
        self.assertGreaterEqual(sum(share for place, share in lines if self.frame(function) in place and
                                    re.search(rf"{self.source.name}:{number}\b", place)), least, lines[:12])

    def test_a_command_has_its_chain(self):
        run = self.launch("spin")
        self.assert_share(run, self.callers("inner"), among=self.chain("inner"))
        self.assertGreater(run.weight(self.chain("inner")), 0.3e9, run.heaviest())
        self.assertEqual(run.warnings, [])
        self.assertGreater(Recording.share_in_table("symbol", self.frame("inner"), "+callees"), 0.3)

    def test_a_running_process_has_its_chain_and_line_and_is_walked_in_the_kernel(self):
        run = self.attach("spin", *self.hot_line_options)
        self.assert_share(run, self.callers("inner"))
        self.assert_line("inner", "The hot line", 0.6)
        self.assertGreater(run.agent["samples_finished_in_kernel"], 2 * run.agent["samples_finished_in_agent"])

    def test_a_process_in_a_container_has_its_chain(self):
        """Its runtime is at a path that has other files, or none, where the agent looks."""
        home = self.program.parents[1]
        script = f'mount -t tmpfs none /mnt; mkdir /mnt/home; mount --rbind {home} /mnt/home; exec "$@"'
        start = [str(word).replace(str(home), "/mnt/home", 1) for word in self.start_of([])]
        with self.running(["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
                           "sh", "-ec", script, "sh", *start, "spin", "99000"]) as process:
            child = pathlib.Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
            self.assert_share(Recording(["-d", 0.5, "-p", child]), self.callers("inner"))

    def test_page_faults_have_the_same_frames(self):
        self.assert_share(self.attach("touch", event="page-faults", seconds=0.4), self.callers("touch"), 0.9)

    def test_a_blocked_thread_has_the_same_frames(self):
        with self.running([*self.start_of([]), "sleep", "99000"]) as process:
            time.sleep(0.1)
            run = Recording(["-d", 0.3, "-p", process.pid], "off-cpu")
        self.assertGreater(run.weight(self.callers()), 0.25e9, run.heaviest())

    def test_waits_have_the_same_frames(self):
        run = self.attach("nap", event="off-cpu", seconds=0.4)
        self.assertGreater(run.weight(self.callers("nap")), 0.25e9, run.heaviest())

    def test_doctor_tells_what_it_is(self):
        with self.running([*self.start_of([]), "sleep", "99000"]) as process:
            told = json.loads(subprocess.check_output(["pmuagent", "doctor", "--format=json", f"-p{process.pid}"]))
        runtime, = (check for check in told["checks"] if check["name"] == "runtime")
        self.assertEqual(runtime["status"], "ok", runtime)
        self.assertIn(self.name_and_version(), runtime["detail"])

    def assert_chain_under_another_name(self):
        if not self.program.is_relative_to("/usr"):
            self.skipTest("this build finds its libraries from its own path")
        self.program = pathlib.Path(shutil.copy(self.program, "app")).resolve()
        self.assert_share(self.attach("spin"), self.callers("inner"))

    def output_of(self, *arguments):
        return subprocess.check_output([self.program, *arguments], text=True, stderr=subprocess.STDOUT)

    def version(self):
        return tuple(map(int, self.name_and_version().split()[-1].split(".")))
