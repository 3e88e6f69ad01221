"""HotSpot: each tier, stubs, JNI, deoptimisation and the reuse of the code cache."""
import os
import re
import shutil
import subprocess
import tempfile

from harness import WORKLOADS, ChainCases, Recording, cases_for_each_build

TIERS = {"interpreted": ["-Xint"], "c1": ["-XX:TieredStopAtLevel=1"], "c2": ["-XX:-TieredCompilation"]}


class HotSpot(ChainCases):
    command = "java"
    source = WORKLOADS / "java" / "Chain.java"
    first_frame = r"(__)?clone3?"

    @classmethod
    def setUpClass(cls):
        cls.classes = cls.enterClassContext(tempfile.TemporaryDirectory())
        home = cls.program.resolve().parents[1]
        subprocess.run([home / "bin" / "javac", "-d", cls.classes, cls.source], check=True)
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", f"-I{home}/include", f"-I{home}/include/linux", "-o",
                        f"{cls.classes}/libchain.so", cls.source.with_name("chain.c")], check=True)

    def setUp(self):
        super().setUp()
        shutil.copytree(self.classes, os.getcwd(), dirs_exist_ok=True)

    def frame(self, function):
        return "Chain" + ("" if function.startswith("$") else ".") + function

    def start_of(self, options):
        return [self.program, "-XX:-UsePerfData", *options, "Chain"]

    def assert_share(self, run, pattern, least=0.95, among="^(?!.*;CompileBroker::compiler_thread_loop;)"):
        """The compilers' threads do not run the workload, and on a busy host they are still at work."""
        super().assert_share(run, pattern, least, among)

    def name_and_version(self):
        return "Java " + re.search(r'version "(?:1\.)?(\d+)', self.output_of("-version"))[1]

    def test_each_tier_has_the_chain_in_calls_and_returns(self):
        for tier, options in TIERS.items():
            with self.subTest(tier):
                run = self.attach("calls", *options)
                self.assert_share(run, self.callers("calls"))
                self.assertGreater(run.weight(self.chain("calls", "$First.take")), 0)
                self.assertEqual(run.weight(self.chain("$Second.take", "$First.take")), 0)
                self.assertGreater(Recording.share_in_table("dso", f"[java {tier}]"), 0.1)

    def test_a_table_counts_an_inlined_method_as_itself(self):
        self.attach("spin", "-XX:CompileCommand=inline,Chain::inner", "-XX:-TieredCompilation", seconds=1.5)
        self.assertGreater(Recording.share_in_table("symbol", "Chain.inner"), 0.9)

    def test_stubs(self):
        self.assert_share(self.attach("copy"), self.callers() + r"(.*;)?[^;]*(arraycopy|StubRoutines|Copy::)")

    def test_jni_in_both_directions(self):
        run = self.attach("jni")
        below = self.callers("intoC") + "Java_Chain_intoC;"
        self.assert_share(run, below)
        self.assert_share(run, below + "work_in_c;", 0.05)
        self.assert_share(run, below + ".*" + self.chain("fromC", "inner"), 0.05)

    def test_a_deoptimised_frame_keeps_its_line(self):
        run = self.launch("deoptimise", "-XX:CompileCommand=dontinline,Chain::betray", "-Xbatch", milliseconds=1200)
        self.assert_share(run, self.callers("deoptimise", "assume", "betray", "inner"), among=self.chain("inner"))
        self.assert_line("assume", "The deoptimised line", 0.4)

    def test_methods_that_reuse_each_others_memory(self):
        run = self.attach("unload", seconds=1.5)
        for own, other in ("Day", "Eve"), ("Eve", "Day"):
            self.assert_share(run, self.callers("unload", f"by{own}", f"${own}.run"), among=self.chain(f"${own}.run"))
            self.assertEqual(run.weight(self.chain(f"by{own}", f"${other}.run")), 0)

    def test_a_late_agent_never_gives_a_method_its_successors_name(self):
        run = self.attach_with_delays("unload")
        for own, other in ("Day", "Eve"), ("Eve", "Day"):
            self.assertGreater(run.weight(self.chain(f"by{own}", f"${own}.run")), 0, run.heaviest())
            self.assertEqual(run.weight(self.chain(f"by{own}", f"${other}.run")), 0)

    def test_without_bpf_a_method_does_not_get_its_successors_name(self):
        run = self.attach_with_delays("unload", bpf=False)
        for own, other in ("Day", "Eve"), ("Eve", "Day"):
            self.assertGreater(run.weight(self.callers("unload", f"by{own}")), 0, run.heaviest())
            wrong = self.chain(f"by{own}") + rf"(.*;)?Chain\${other}\."
            self.assertEqual(run.weight(wrong), 0, run.heaviest(wrong))


load_tests = cases_for_each_build(HotSpot)
