"""CPython: generators, coroutines, threads, forks and the shared library."""
import os
import subprocess

from harness import WORKLOADS, ChainCases, Recording, cases_for_each_build


class CPython(ChainCases):
    command = "python3"
    source = WORKLOADS / "chain.py"

    def name_and_version(self):
        return self.output_of("-c", "import sys; print('CPython %d.%d' % sys.version_info[:2], end='')")

    def chain(self, *functions):
        """Before 3.11, each call has native frames of its own."""
        if self.version() >= (3, 11):
            return super().chain(*functions)
        return "(;[^;(]*)*".join(ChainCases.chain(self, function)[:-1] for function in functions) + ";"

    def test_generators(self):
        self.assert_share(self.attach("generator"), self.callers(..., "produce", "inner"))

    def test_coroutines(self):
        self.assert_share(self.attach("coroutine"), self.callers(..., "awaiting", ..., "awaited", "inner"))

    def test_each_thread_has_its_own_frames(self):
        run = self.attach("threads")
        self.assert_share(run, "^whole;(__)?clone.*" + self.chain("in_thread", "inner"), 0.9)
        self.assertEqual(run.weight(self.chain("main"), self.chain("inner")), 0)

    def test_a_thread_that_has_released_the_gil(self):
        self.assert_share(self.attach("compress"), self.callers("compress") + ".*deflate")

    def test_code_whose_file_name_is_empty(self):
        code = "exec(compile('def work():\\n while True: pass\\nwork()', '', 'exec'))"
        self.assertGreater(Recording(["-d", 1, "--", self.program, "-c", code]).weight(r";work \(<eval>\)"), 0.1e9)

    def test_its_trampolines_for_perf(self):
        question = "import sysconfig; print(sysconfig.get_config_var('PY_HAVE_PERF_TRAMPOLINE'))"
        if self.output_of("-c", question) != "1\n":
            self.skipTest("this build has none")
        with self.running([*self.start_of(["-X", "perf"]), "spin", "99000"]) as process:
            self.addCleanup(os.remove, f"/tmp/perf-{process.pid}.map")
            run = Recording(["-d", 0.7, "-p", process.pid])
        self.assert_share(run, self.chain("inner"), 0.85)

    def test_a_forked_worker(self):
        self.assert_share(self.launch("fork"), self.callers("fork", "inner"), among=self.chain("inner"))

    def test_the_shared_library_in_another_program(self):
        folder, name, headers = self.output_of("-c", "from sysconfig import get_config_var as get\n"
                                               "print(get('LIBDIR'), get('LDVERSION'), get('prefix'))").split()
        library = f"{folder}/libpython{name}.so.1.0"
        if subprocess.run(["test", "-e", library]).returncode:
            self.skipTest("this build has no shared library")
        subprocess.run(["cc", "-o", "host", "-x", "c", "-", "-x", "none", library, f"-Wl,-rpath,{folder}"], check=True,
                       input=b"int Py_BytesMain(int, char**); int main(int c, char** v) { Py_BytesMain(c, v); }")
        run = Recording(["--", "env", f"PYTHONHOME={headers}", "./host", self.source, "spin", 700])
        self.assert_share(run, self.callers("inner"), among=self.chain("inner"))


load_tests = cases_for_each_build(CPython)
