"""Ruby: blocks, C functions, threads, fibers and YJIT."""
import pathlib

from harness import WORKLOADS, ChainCases, Recording, cases_for_each_build


class Ruby(ChainCases):
    command = "ruby"
    source = WORKLOADS / "chain.rb"

    def name_and_version(self):
        return "Ruby " + self.output_of("-e", "print RUBY_VERSION[/\\d+\\.\\d+/]")

    def chain(self, *functions):
        """With YJIT, a method that it has compiled has the frame of that code before it."""
        return "(;JIT code)?".join(ChainCases.chain(self, function)[:-1] for function in functions) + ";"

    def assert_blocks(self, *options):
        self.assert_share(self.attach("blocks", *options), self.callers("blocks") +
                          r"(.*;)?each_pair \(C function\).*" + self.chain("block in blocks", "inner"))

    def test_blocks_and_c_functions(self):
        self.assert_blocks()

    def test_time_in_the_loop_is_the_methods_own(self):
        self.assert_share(self.attach("spin"), self.callers("inner") + "$", 0.3)

    def test_files_that_reuse_each_others_memory(self):
        for name in "day", "eve":
            pathlib.Path(f"{name}.rb").write_text("i = 0; i += 1 while i < 3_000_000")
        run = Recording(["-d", 1.5, "--", self.program, "-e", "def day = load('./day.rb'); def eve = load('./eve.rb')\n"
                         "loop { day; GC.start; eve; GC.start }"])
        for own, other in ("day", "eve"), ("eve", "day"):
            self.assertGreater(run.weight(f";{own} ", f"{own}.rb"), 0.1e9)
            self.assertEqual(run.weight(f";{own} ", f"{other}.rb"), 0)

    def test_code_whose_file_name_is_empty(self):
        run = Recording(["-d", 1, "--", self.program, "-e", "eval('def work; nil while true; end', binding, ''); work"])
        self.assertGreater(run.weight(r";work \(<eval>\)"), 0.1e9)

    def test_threads(self):
        self.assert_share(self.attach("threads"), "^whole;.*" + self.chain("block (3 levels) in threads", "inner"))

    def test_fibers(self):
        run = self.attach("fibers")
        self.assert_share(run, "^whole;.*" + self.chain("block in fibers", "inner"), 0.9)

    def test_a_forked_worker(self):
        self.assert_share(self.launch("fork"), self.callers("forked", ..., "inner"), among=self.chain("inner"))

    def test_yjit(self):
        if "+YJIT" not in self.output_of("--yjit", "-v"):
            self.skipTest("this build has no YJIT")
        run = self.attach("spin", "--yjit")
        self.assert_share(run, self.callers("inner"))
        self.assert_share(run, ";JIT code;", 0.5)
        self.assert_blocks("--yjit")


load_tests = cases_for_each_build(Ruby)
