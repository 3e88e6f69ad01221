"""Real programs have whole stacks, and the top functions that their runtimes' own profilers see in the same run."""
import collections
import contextlib
import json
import os
import pathlib
import re
import subprocess
import tempfile
import unittest

from harness import UNNAMED, Recording, builds_of
from real_programs import REAL_PROGRAMS


def flight_recorder(program, arguments):
    yield ["-XX:StartFlightRecording:filename=own.jfr,settings=none,+jdk.ExecutionSample#enabled=true,"
           "+jdk.ExecutionSample#period=2ms", *arguments]
    printed = subprocess.check_output([program.resolve().with_name("jfr"), "print", "--json", "--stack-depth", "1",
                                       "--events", "jdk.ExecutionSample", "own.jfr"])
    methods = [frame["method"] for event in json.loads(printed)["recording"]["events"]
               for frame in event["values"]["stackTrace"]["frames"]]
    yield collections.Counter(method["type"]["name"].replace("/", ".") + "." + method["name"] for method in methods)


def v8_profiler(program, arguments):
    yield ["--cpu-prof", "--cpu-prof-name=own.json", "--cpu-prof-interval=500", *arguments]
    functions = collections.Counter()
    for node in json.loads(pathlib.Path("own.json").read_text())["nodes"]:
        if node["callFrame"]["functionName"] and node["callFrame"]["url"].endswith(".js"):
            functions[node["callFrame"]["functionName"]] += node.get("hitCount", 0)
    yield functions


def cprofile(program, arguments):
    yield [*arguments[:-1], "-m", "cProfile", "-o", "own.prof", arguments[-1]]
    # A C function's time goes to its caller, as it does below.
    yield collections.Counter(json.loads(subprocess.check_output([program, "-c", """import collections, json, pstats
times = collections.Counter()
for (file, _, name), (_, _, own, _, callers) in pstats.Stats("own.prof").stats.items():
    for (_, _, name), (_, _, own, _) in callers.items() if file == "~" else [((0, 0, name), (0, 0, own, 0))]:
        times[name] += own
print(json.dumps(times))"""])))


# Each first yields the arguments that turn it on, and after the run each function's weight without its callees.
# The first pattern finds that name in one of our frames, and the second the stacks that it does not sample.
OWN_PROFILERS = {"java": (flight_recorder, r"^((?:[a-z]+\.)+[\w$]+\.[\w$<>]+)$", r";[^;.]*(::|_)[^;.]*;$"),
                 "node": (v8_profiler, r"([\w$]+) \(\w+\.js(:\d+)?\)$", "Heap::CollectGarbage"),
                 "python3": (cprofile, r"([^.]+) \([^ ]+\.py(:\d+)?\)$", "^$")}
WITHOUT_OWN_PROFILER = {"openjdk-8": "its Flight Recorder takes no settings on the command line",
                        "openjdk-11": "its Flight Recorder takes no settings on the command line"}


class RealProgram:
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        if self.build.name == "php-7.4":
            self.skipTest("Debian's Composer needs PHP 8")
        self.arguments = REAL_PROGRAMS[self.command](self.build.program)

    def test_its_stacks_are_whole_and_named(self):
        run = Recording(["--", self.build.program, *self.arguments])
        good = rf"^whole;(?!.*{UNNAMED})"
        share = run.weight(good) / run.weight()
        print(f"{share:.1%} of {run.weight() / 1e9:.1f} s", end=" ", flush=True)
        self.assertGreaterEqual(share, 0.99, run.heaviest(but=good))
        self.assertEqual(run.warnings, [])

    def test_its_top_functions_are_those_of_its_own_profiler(self):
        if self.build.name in WITHOUT_OWN_PROFILER:
            self.skipTest(WITHOUT_OWN_PROFILER[self.build.name])
        own_profiler, pattern, unsampled = OWN_PROFILERS[self.command]
        ours, theirs = collections.Counter(), collections.Counter()
        # Flight Recorder gives an instruction the next scope in memory, which may be on a path that never runs. So
        # each JVM's compiled code puts a few cold methods in its top ten, and only several runs even that out.
        for _ in range(3 if self.command == "java" else 1):
            steps = own_profiler(self.build.program, self.arguments)
            for stack, weight in Recording(["--", self.build.program, *next(steps)]).stacks:
                names = [found[1] for frame in stack.split(";") if (found := re.search(pattern, frame))]
                ours.update({name: weight for name in names[-1:] if not re.search(unsampled, stack)})
            theirs += next(steps)
        shared = dict(theirs.most_common(10)).keys() & dict(ours.most_common(20)).keys()
        # Ranks are noisy where many functions are nearly tied, and the overlap is low where there are few samples.
        overlap = sum(min(weight / theirs.total(), ours[name] / ours.total()) for name, weight in theirs.items())
        print(f"{len(shared)} of its top 10 are in our top 20, overlap {overlap:.0%}", end=" ", flush=True)
        self.assertTrue(len(shared) >= 7 or overlap >= 0.6, f"\n{theirs.most_common(10)}\n{ours.most_common(20)}")


def load_tests(loader, tests, pattern):
    for command, real_program in REAL_PROGRAMS.items():
        members = {"command": command, "__module__": __name__}
        if command not in OWN_PROFILERS:
            members["test_its_top_functions_are_those_of_its_own_profiler"] = None
        # CI has time only for Debian's builds.
        for build in builds_of(command)[:1 if os.environ.get("VERSIONS") == "ci" else None]:
            cases = type(f"{real_program.__name__}.{build.name}", (RealProgram, unittest.TestCase),
                         {"build": build, **members})
            tests.addTests(loader.loadTestsFromTestCase(cases))
    return tests
