"""Ruby: blocks, C functions, threads, fibers and YJIT."""
from harness import WORKLOADS, ChainCases, cases_for_each_build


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

    def test_threads(self):
        self.assert_share(self.attach("threads"), "^whole;.*" + self.chain("block (3 levels) in threads", "inner"))

    def test_fibers(self):
        run = self.attach("fibers")
        self.assert_share(run, self.chain("block in fibers", "inner"), 0.9)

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
