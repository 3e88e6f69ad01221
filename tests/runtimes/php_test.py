"""PHP: callbacks, generators, opcache, the JIT and FPM."""
import os
import pathlib
import subprocess
import time

from harness import ROOT, WORKLOADS, ChainCases, Recording, cases_for_each_build

DEBIAN_FPM = ROOT / "build" / "php-fpm" / "usr" / "sbin"


class Php(ChainCases):
    command = "php"
    source = WORKLOADS / "chain.php"

    def name_and_version(self):
        return "PHP " + self.output_of("-r", "echo PHP_MAJOR_VERSION, '.', PHP_MINOR_VERSION;")

    def frame(self, function):
        return super().frame(function.replace("touch", "touchPages"))

    def opcache(self, *settings):
        """The options that turn it on."""
        if "OPcache" not in self.output_of("-m"):
            if "OPcache" not in self.output_of("-dzend_extension=opcache", "-m"):
                self.skipTest("this build has no opcache")
            settings += ("zend_extension=opcache",)
        return [f"-d{setting}" for setting in ("opcache.enable_cli=1", *settings)]

    def test_a_method_that_a_c_function_calls(self):
        self.assert_share(self.attach("callback"),
                          self.callers() + r"array_map \(C function\).*" + self.chain("Shop::sell", "inner"))

    def test_under_another_name(self):
        self.assert_chain_under_another_name()

    def test_generators(self):
        self.assert_share(self.attach("generator"), self.callers(..., "produce", "inner"))

    def test_fibers(self):
        if self.version() < (8, 1):
            self.skipTest("fibers came with PHP 8.1")
        pathlib.Path("app.php").write_text("<?php function work() { touch('ready'); while (true); }"
                                           "function starts() { (new Fiber('work'))->start(); } starts();")
        with self.running([self.program, "app.php"]) as process:
            self.assert_share(Recording(["-d", 0.4, "-p", process.pid]), r"^whole;.*;starts \(.*;work \(")

    def test_a_compiled_regular_expression(self):
        self.assert_share(self.attach("pcre"), self.callers() + ".*preg_match.*;regular expression;", 0.9)

    def test_opcache(self):
        self.assert_share(self.attach("spin", *self.opcache()), self.callers("inner"))

    def test_the_jit(self):
        if self.version() < (8,):
            self.skipTest("the JIT came with PHP 8")
        for mode in "tracing", "function":
            options = self.opcache(f"opcache.jit={mode}", "opcache.jit_buffer_size=32M")
            self.assertEqual(self.output_of(*options, "-r", "echo opcache_get_status()['jit']['on'];"), "1")
            with self.subTest(mode):
                self.assert_share(self.attach("spin", *options), self.callers("inner"))
                self.assert_share(self.attach("callback", *options), self.callers(..., "Shop::sell", "inner"))

    def test_workers_that_fpm_forks(self):
        server = DEBIAN_FPM / self.program.resolve().name.replace("php", "php-fpm")
        if not server.exists():
            self.skipTest("this build has no FPM")
        pathlib.Path("fpm.conf").write_text("\n".join([
            "[global]", f"error_log = {os.getcwd()}/log", "[pool]", f"listen = {os.getcwd()}/socket", "pm = static",
            "pm.max_children = 2", "pm.max_requests = 20"]))
        self.source = pathlib.Path(self.source.name).absolute()
        self.source.write_text(Php.source.read_text())
        request = f"while SCRIPT_FILENAME={self.source} REQUEST_METHOD=GET cgi-fcgi -bind -connect socket; do :; done"
        for options in [], ["-dopcache.enable=0"]:
            with self.subTest(options), subprocess.Popen([server, *options, "-RF", "-y", "fpm.conf"]) as master:
                try:
                    while not os.path.exists("socket") and master.poll() is None:
                        time.sleep(0.02)
                    with self.running(["sh", "-c", request + " >/dev/null"]):
                        run = Recording(["-d", 1.5, "-p", master.pid, "--with-children"])
                finally:
                    master.terminate()
                self.assert_share(run, self.callers("inner"), 0.9)


load_tests = cases_for_each_build(Php)
