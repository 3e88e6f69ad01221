"""Perl: sort, eval, threads and forks."""
from harness import WORKLOADS, ChainCases, cases_for_each_build


class Perl(ChainCases):
    command = "perl"
    source = WORKLOADS / "chain.pl"

    def name_and_version(self):
        return "Perl " + self.output_of("-e", "print $^V =~ /v(\\d+\\.\\d+)/")

    def frame(self, function):
        return super().frame(("Shop::Till::" if function == "inner" else "main::") + function)

    def test_a_sub_that_sort_calls(self):
        self.assert_share(self.attach("sort"), self.callers() + "Perl_pp_sort;.*" + self.chain("by_work", "inner"))

    def test_under_another_name(self):
        self.assert_chain_under_another_name()

    def test_eval(self):
        self.assert_share(self.attach("eval"), self.callers() + r"<script> \(\(eval \d+\)\)" + self.chain("inner"), 0.9)

    def test_threads(self):
        self.assert_share(self.attach("threads"), "^whole;.*" + self.chain("in_thread", "inner"), 0.9)

    def test_a_forked_worker(self):
        self.assert_share(self.launch("fork"), self.callers("forked", "inner"), among=self.chain("inner"))


load_tests = cases_for_each_build(Perl)
