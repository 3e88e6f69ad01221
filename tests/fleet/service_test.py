"""The daemon as a service: checks of its configuration, reloads, and what it tells systemd."""
import pathlib
import re
import signal
import socket

from harness import FleetTest, free_port, get, run


class ServiceTest(FleetTest):
    def reload(self, daemon, text, succeeds=True, budget=100):
        told = "is reloaded" if succeeds else "old configuration stays"
        before = self.log().count(told)
        pathlib.Path("c.toml").write_text(
            f"allow-pid-namespace = true\nmax-overhead = {budget}\ninterval = '400ms'\n{text}")
        daemon.send_signal(signal.SIGHUP)
        self.until(lambda: self.log().count(told) > before)
        self.assertEqual(self.metric("pmuagent_config_last_reload_successful"), succeeds)
        closed = len(self.windows())
        self.until(lambda: len(self.windows()) > closed + 1)

    def test_a_reload_loses_no_window_and_a_bad_file_changes_nothing(self):
        calls = f"listen = {self.port}\nspool = 'spool'\nevents = 'syscalls:sys_enter_getppid'\ncomm = 'traced'\n"
        pathlib.Path("c.toml").write_text(f"allow-pid-namespace = true\ninterval = '60s'\n{calls}")
        daemon = self.start(f"{self.service_manager()} pmuagent daemon --config c.toml 2>>log")
        self.until(lambda: "READY=1" in self.notifications)
        run("traced ask_parent 1000")
        receiver = self.receiver()
        self.reload(daemon, f"{calls}pyroscope = 'http://127.0.0.1:{receiver.port}'\n[labels]\nzone = 'a'")
        run("traced ask_parent 200")
        taken = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for bad in ("intervl = 5", calls.replace("syscalls:sys_enter_getppid", "software/config=99/"),
                    calls.replace(str(self.port), str(taken)), calls.replace("'spool'", "'elsewhere'"),
                    calls.replace("comm = 'traced'", "allow-pid-namespace = true")):
            self.reload(daemon, bad, succeeds=False)
        self.assertRegex(self.notifications[-1], "STATUS=the old configuration stays")
        self.assert_windows_meet_and_add_up(self.windows())
        self.assertEqual({labels["zone"] for labels, _ in receiver.kept}, {"a"})

        old_port, self.port = self.port, free_port()
        self.reload(daemon, calls.replace("getppid", "getppid,faults").replace(str(old_port), str(self.port)))
        run("traced ask_parent 30")
        self.assertRaises(OSError, get, old_port, "/healthz")
        self.assertEqual(len(re.findall("^pmuagent_event_info", get(self.port, "/metrics"), re.M)), 2)
        self.stop(daemon)
        self.assertEqual(sum(window.totals["syscalls_sys_enter_getppid"] for window in self.windows()), 1230)
        self.assertIn("faults", self.windows()[-1].events)
        self.assertIn("WATCHDOG=1", self.notifications)
        self.until(lambda: "STOPPING=1" in self.notifications)

    def test_a_reload_keeps_a_slowdown_unless_the_budget_changes(self):
        busy = self.start("workload deep 100000")
        settings = f"spool = 'spool'\nlisten = {self.port}\npid = [{busy.pid}]\nevents = 'cpu-clock'\nfrequency = 4999"
        pathlib.Path("c.toml").write_text(f"max-overhead = 0.5\ninterval = '400ms'\n{settings}")
        daemon = self.start("pmuagent daemon --config c.toml 2>>log")
        self.until(lambda: "lowering the sampling frequency" in self.log())
        self.reload(daemon, settings, budget=0.5)
        self.assertGreater(self.metric("pmuagent_sampling_slowdown_ratio"), 1)
        self.reload(daemon, settings, budget=100)
        self.assertEqual(self.metric("pmuagent_sampling_slowdown_ratio"), 1)
        self.assertNotIn("the overhead has fallen", self.log())

    def test_a_reload_sends_nothing_twice_to_a_slow_collector(self):
        collector = self.receiver(["keep and answer late"] * 3)
        settings = f"spool = 'spool'\notlp = 'http://127.0.0.1:{collector.port}'\nlisten = {self.port}"
        pathlib.Path("c.toml").write_text(f"allow-pid-namespace = true\ninterval = '400ms'\n{settings}")
        daemon = self.start("pmuagent daemon --config c.toml 2>>log")
        self.until(lambda: collector.otlp)
        self.reload(daemon, settings)
        self.until(lambda: not collector.script and not self.metric("pmuagent_push_pending_windows"))
        self.stop(daemon)
        self.assertEqual(len(collector.otlp), len(self.windows()))

    def test_a_check_fails_for_a_daemon_that_could_not_run(self):
        for prefix, arguments, cause in (("", "-e software/config=99/", "no event can be counted"),
                                         ("", "--spool /proc/none", "cannot use the spool"),
                                         ("", "--listen 192.0.2.1:9464", "cannot listen"),
                                         ("setpriv --bounding-set -all", "--exact", "CAP_BPF")):
            result = run(f"{prefix} pmuagent daemon --check-config {arguments}")
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertIn(cause, result.stderr)
        run("chmod 755 .; cp $(command -v pmuagent) .")
        result = run("setpriv --reuid 65534 ./pmuagent daemon --check-config --exact")
        self.assertEqual(result.returncode, 0)
        self.assertIn("have not been tried", result.stderr)

    def test_it_is_not_ready_unless_it_runs(self):
        self.assertEqual(self.daemon("-e software/config=99/", self.service_manager()).wait(30), 1)
        self.assertNotIn("READY=1", self.notifications)

    def test_metrics_tell_the_version_what_became_of_each_event_and_each_runtimes_stacks(self):
        self.start("/usr/bin/python3 -c 'while True: pass'")
        self.daemon("-e cycles -F 99")
        self.until(lambda: self.metric('pmuagent_runtime_samples_total{runtime="cpython",stack="complete"}') > 20)
        version = run("pmuagent --version").stdout.split()[1]
        self.assertEqual(self.metric(f'pmuagent_build_info{{mode="bpf",version="{version}"}}'), 1)
        self.assertEqual(self.metric("pmuagent_events_substituted"), "is replaced by" in self.log())
