"""V8: each tier, builtins, and code that is moved and collected."""
import re

from harness import WORKLOADS, ChainCases, Recording, cases_for_each_build


class V8(ChainCases):
    command = "node"
    source = WORKLOADS / "node" / "chain.js"

    def name_and_version(self):
        return "V8 " + re.match(r"\d+\.\d+", self.output_of("-p", "process.versions.v8"))[0]

    def assert_tier(self, tier, *options):
        run = self.attach("calls", *options)
        self.assert_share(run, self.callers("calls"))
        self.assertGreater(run.weight(self.chain("calls", "first")), 0)
        self.assertEqual(run.weight(self.chain("second", "first")), 0)
        self.assertGreater(Recording.share_in_table("dso", f"[js {tier}]"), 0.02)

    def no_optimizing(self):
        return ["--no-opt", "--no-maglev"] if self.version() >= (11,) else ["--no-opt"]

    def test_ignition(self):
        self.assert_tier("ignition", "--no-sparkplug", *self.no_optimizing())

    def test_the_flags_for_perf_change_nothing(self):
        self.assert_tier("ignition", "--perf-prof", "--interpreted-frames-native-stack", "--no-sparkplug",
                         *self.no_optimizing())

    def test_sparkplug(self):
        self.assert_tier("sparkplug", "--always-sparkplug", *self.no_optimizing())

    def test_maglev(self):
        if self.output_of("-p", "process.config.variables.v8_enable_maglev").strip() != "1":
            self.skipTest("this build has no Maglev")
        self.assert_tier("maglev", "--maglev", "--no-turbofan")
        self.assert_share(self.attach("spin", "--maglev", "--no-turbofan"), self.callers("inner"))

    def test_turbofan(self):
        self.assert_tier("turbofan")

    def test_a_builtin_that_calls_back(self):
        run = self.attach("builtin")
        self.assert_share(run, self.callers("throughBuiltin", ..., "compare", "inner"), 0.9)

    def test_functions_that_are_moved_and_collected(self):
        run = self.attach("collect", "--expose-gc", seconds=1.5)
        for own, other in ("Day", "eve"), ("Eve", "day"):
            self.assert_share(run, self.callers("collect", f"by{own}") + own.lower(), among=f";{own.lower()} ")
            self.assertEqual(run.weight(self.chain(f"by{own}") + other), 0)

    def test_a_late_agent_never_gives_a_function_its_successors_name(self):
        run = self.attach_with_delays("collect", "--expose-gc")
        for own, other in ("Day", "eve"), ("Eve", "day"):
            self.assertGreater(run.weight(self.chain(f"by{own}") + own.lower()), 0, run.heaviest())
            self.assertEqual(run.weight(self.chain(f"by{own}") + other), 0)

    def test_without_bpf_a_function_does_not_get_its_successors_name(self):
        run = self.attach_with_delays("collect", "--expose-gc", bpf=False)
        for own, other in ("Day", "eve"), ("Eve", "day"):
            self.assertGreater(run.weight(self.callers("collect", f"by{own}")), 0, run.heaviest())
            self.assertEqual(run.weight(self.chain(f"by{own}") + other), 0)


load_tests = cases_for_each_build(V8)
