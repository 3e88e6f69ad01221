"""Runs the daemon as an operator would. scripts/test gives it a pid namespace of its own."""
import collections
import json
import os
import pathlib
import re
import resource
import shutil
import signal
import sys
import time
import tomllib
import unittest
import urllib.parse

from harness import ROOT, FleetTest, free_port, get, run
from receiver import Pprof

sys.path.append(str(pathlib.Path(__file__).parent.parent / "bench"))
import measure  # noqa: E402


class DaemonTest(FleetTest):
    def test_windows_meet_and_their_books_add_up_to_the_counters(self):
        for arguments in ("-e syscalls:sys_enter_getppid,cpu-clock,faults --off-cpu --exact",
                          "-e cpu-clock,faults,cs --max-active-groups 2 --rotate 30ms"):
            shutil.rmtree("spool", ignore_errors=True)
            daemon = self.daemon(f"{arguments} -F 199 -- sh -c 'date +%s%N >began; for i in 1 2 3 4 5; do "
                                 "traced ask_parent 20000; workload alternate 20000; sleep 0.2; done >/dev/null; "
                                 "date +%s%N >ended'")
            self.assertEqual(daemon.wait(60), 0, self.log())
            windows = self.windows()
            self.assertGreater(len(windows), 3)
            sums = collections.defaultdict(collections.Counter)
            for window, following in zip(windows, windows[1:] + [None]):
                if following:
                    self.assertEqual(window.start_ns + window.duration_ns, following.start_ns)
                for name, event in window.events.items():
                    books = {entry: event[entry] for entry in ("attributed", "idle", "filtered", "lost", "unsampled")}
                    self.assertEqual(sum(books.values()), event["total"], event)
                    if event["coverage"] == 1:
                        self.assertEqual(window.totals[re.sub(r"\W", "_", name)], books["attributed"] + books["lost"])
                    sums[name].update(books, scaled=event["scaled_total"])
            began_ns, ended_ns = (int(pathlib.Path(name).read_text()) for name in ("began", "ended"))
            cpu_ns = (ended_ns - began_ns) * os.sysconf("SC_NPROCESSORS_ONLN")
            self.assertAlmostEqual(sums["cpu-clock"]["scaled"] / cpu_ns, 1, delta=0.03)
            self.assertGreaterEqual(sums["cpu-clock"]["unsampled"], 0)
            if "getppid" in arguments:
                self.assertEqual(sums["syscalls:sys_enter_getppid"]["attributed"], 100_000 + 1)  # And the shell's.
                self.assertEqual(sum(window.totals["syscalls_sys_enter_getppid"] for window in windows), 100_000 + 1)
        self.assertEqual({path.stat().st_mode & 0o077 for path in pathlib.Path().glob("spool*/**/*")}, {0})
        self.assertIn(";alternate;", run("pmuagent report spool --since 10m --format folded").stdout)

    def test_every_window_arrives_through_outages_and_a_kill(self):
        self.start("workload plain 100000")
        pathlib.Path("token").write_text("s3cret-t0ken\r\n")
        receiver = self.receiver([200, 429, 503, 400, *[200] * 5, "stall"])
        arguments = f"--pyroscope http://127.0.0.1:{receiver.port}/ --token-file token --tenant blue --label host=h1"
        daemon = self.daemon(arguments)
        self.until(lambda: receiver.answered("stall"))
        self.assertEqual(self.metric('pmuagent_push_windows_total{result="refused"}'), 1)
        stalled_at = len(self.windows())
        self.until(lambda: len(self.windows()) > stalled_at + 2)
        daemon.send_signal(signal.SIGKILL)
        daemon.wait()
        receiver.stop()
        daemon = self.daemon(arguments)
        self.until(lambda: self.metric("pmuagent_push_retries_total") >= 2)
        receiver.start()
        self.until(lambda: self.metric("pmuagent_push_pending_windows") == 0)
        self.stop(daemon)

        self.assertGreaterEqual(receiver.requests[2].time - receiver.requests[1].time, 3)
        arrived = collections.defaultdict(collections.Counter)
        for request in receiver.answered(200) + receiver.answered(400):
            for labels, part in request.series:
                arrived[part.start_ns] += part.totals
                self.assertEqual((labels["host"], part.labels), ("h1", {}))
            self.assertEqual(request.headers["Authorization"], "Bearer s3cret-t0ken")
            self.assertEqual(request.headers["X-Scope-OrgID"], "blue")
        self.assertLessEqual(set(arrived), {window.start_ns for window in self.windows()})
        for window in self.windows():
            del arrived[window.start_ns]["reserved"]
            self.assertEqual(arrived[window.start_ns], +window.totals)
        self.assertIn("status 400 you sent Bearer [token]", self.log())
        self.assertNotIn("s3cret", self.log())

    def test_sigterm_ends_it_while_the_server_stalls(self):
        receiver = self.receiver(["stall"] * 9)
        daemon = self.daemon(f"--pyroscope http://127.0.0.1:{receiver.port}")
        self.until(lambda: receiver.requests)
        before = len(self.windows())
        daemon.terminate()
        self.assertEqual(daemon.wait(10), 0)
        self.assertGreater(len(self.windows()), before)

    def test_tls_is_verified(self):
        run("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 "
            "-keyout key -out ca.pem; cat key ca.pem >both")
        receiver = self.receiver([], "both")
        daemon = self.daemon(f"--pyroscope https://127.0.0.1:{receiver.port}")
        self.until(lambda: "certificate" in self.log())
        self.stop(daemon)
        self.assertEqual(receiver.requests, [])
        self.daemon(f"--pyroscope https://127.0.0.1:{receiver.port} --ca-file ca.pem")
        self.until(lambda: receiver.requests)

    def test_a_full_disk_is_counted_and_a_second_daemon_refused(self):
        run("mkdir spool; mount -t tmpfs -o size=256k none spool; cp /dev/zero spool/filler")
        self.addCleanup(run, "umount -l spool")
        daemon = self.daemon("--spool-size 4K")
        self.until(lambda: self.metric("pmuagent_spool_write_errors_total") >= 2)
        self.assertEqual(get(self.port, "/healthz"), "ok\n")
        self.assertRegex(run("pmuagent daemon --allow-pid-namespace --spool spool/").stderr, "another daemon")
        self.assertRegex(run("pmuagent daemon --spool other").stderr, "hostPID.*--allow-pid-namespace")
        os.truncate("spool/filler", 0)
        self.until(lambda: self.metric("pmuagent_spool_removed_total") >= 2)
        self.stop(daemon)
        self.assertIn("filler", os.listdir("spool"))
        self.assertRegex(self.log(), r"removed \d+ windows?, up to 2.* --spool-size")

    def test_stored_windows_stay_while_another_program_fills_the_disk(self):
        run("mkdir spool; mount -t tmpfs -o size=256k none spool")
        self.addCleanup(run, "umount -l spool")
        daemon = self.daemon("--interval 100ms")
        self.until(lambda: len(self.windows()) > 3)
        stored = set(pathlib.Path("spool").glob("*.pb.gz"))
        filler = self.start("sh -c 'while :; do cat /dev/zero >>spool/filler; done 2>/dev/null'")
        self.until(lambda: self.metric("pmuagent_spool_write_errors_total") >= 5)
        self.assertLessEqual(stored, set(pathlib.Path("spool").glob("*.pb.gz")))
        filler.kill()
        daemon.kill()

    def test_a_spool_that_fills_its_own_disk_goes_on_and_says_so(self):
        run("mkdir spool; mount -t tmpfs -o size=32k none spool")
        self.addCleanup(run, "umount -l spool")
        daemon = self.daemon("--interval 100ms -- sleep 100")
        self.until(lambda: self.log().count("the spool fills its whole disk") >= 2)
        self.stop(daemon)

    def test_signals_that_mean_nothing_to_it_leave_it_running(self):
        daemon = self.daemon()
        self.until(self.windows)
        for number in signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGRTMIN:
            daemon.send_signal(number)
        count = len(self.windows())
        self.until(lambda: len(self.windows()) > count + 1)
        self.stop(daemon)

    def test_the_first_window_is_long_enough_for_every_turn(self):
        daemon = self.daemon("-e cpu-clock,faults --max-active-groups 1 --rotate 250ms")
        self.assertGreaterEqual(self.until(self.windows)[0].duration_ns, 500e6)
        self.stop(daemon)

    def test_a_group_read_by_its_leader_counts_each_sample_once(self):
        daemon = self.daemon("-e '{cpu-clock,task-clock}:S' -F 199")
        self.start("workload plain 100000")
        self.until(lambda: len(self.windows()) > 3)
        samples = self.metric('pmuagent_samples_total{stack="complete"}')
        self.stop(daemon)
        self.assertTrue(0 < samples <= sum(window.events["cpu-clock"]["samples"] for window in self.windows()))

    def test_a_spool_that_is_removed_is_made_again(self):
        daemon = self.daemon()
        self.until(self.windows)
        self.until(lambda: run("rm -r spool").returncode == 0)
        self.until(lambda: len(self.windows()) >= 2)
        self.assertRegex(run("pmuagent daemon --allow-pid-namespace --spool spool").stderr, "another daemon")
        self.stop(daemon)

    def test_windows_wait_in_memory_while_the_spool_cannot_be_made(self):
        os.mkdir("rescued")
        daemon = self.daemon(prefix="env TMPDIR=rescued")

        def block_the_spool(name):
            errors = self.metric("pmuagent_spool_write_errors_total")
            self.until(lambda: run(f"mv -T spool {name} && ln -sT /dev/null/none spool").returncode == 0)
            self.until(lambda: self.metric("pmuagent_spool_write_errors_total") >= errors + 2)

        self.until(self.windows)
        block_the_spool("first")
        os.remove("spool")
        self.until(lambda: len(self.windows()) >= 3)
        block_the_spool("second")
        daemon.terminate()
        self.assertEqual(daemon.wait(15), 1)
        self.assertRegex(self.log(), r"windows are in rescued/pmuagent-spool-")
        paths = sorted(pathlib.Path().glob("[fsr]*/**/*.pb.gz"), key=lambda path: path.name)
        self.assertIn("rescued", str(paths[-1]))
        self.assert_windows_meet_and_add_up([Pprof(path.read_bytes()) for path in paths])

        rescued = {path.name: path.read_bytes() for path in paths if "rescued" in str(path)}
        os.remove("spool")
        daemon = self.daemon(prefix="env TMPDIR=rescued")
        self.until(lambda: not list(pathlib.Path("rescued").glob("pmuagent-spool-*")))
        self.stop(daemon)
        self.assertEqual({name: pathlib.Path("spool", name).read_bytes() for name in rescued}, rescued)

    def test_a_binary_gets_its_names_once_descriptors_are_free_again(self):
        daemon = self.daemon("-e cpu-clock -F 199")
        self.until(self.windows)
        limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
        in_use = len(os.listdir(f"/proc/{daemon.pid}/fd"))
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (in_use + 16, limits[1]))
        self.start("workload plain 100000")
        self.until(lambda: "descriptors ran out" in run("pmuagent report spool").stderr)
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        self.until(lambda: ";main;plain;spin" in run("pmuagent report spool --format folded").stdout)
        self.stop(daemon)

    def test_its_cpu_time_includes_the_processes_that_read_dwarf(self):
        daemon = self.daemon("-e cpu-clock -F 499 --source-lines")
        for _ in range(4):
            run("cp $(command -v pmuagent) copy; for i in $(seq 10); do ./copy list; done; rm copy")
        self.until(lambda: len(self.windows()) > 2)
        earlier = self.until(lambda: measure.look_at(daemon.pid))[0].process_seconds
        self.assertGreater(measure.parsers_usage(pathlib.Path(f"/proc/{daemon.pid}"))[0], 0.1 * earlier)
        closed = len(self.windows())
        self.until(lambda: len(self.windows()) > closed + 2)
        reported = self.metric("process_cpu_seconds_total")
        daemon.terminate()
        usage = os.wait4(daemon.pid, 0)[2]
        self.assertGreater(reported, earlier)
        self.assertLess(reported, usage.ru_utime + usage.ru_stime)

    def test_expired_windows_are_counted_unread(self):
        os.mkdir("spool")
        for minute in range(10):
            for name in ("20200101T000{}00.000000Z.pb.gz", ".unsent-20200101T000{}00.000000Z"):
                pathlib.Path("spool", name.format(minute)).touch()
        self.daemon(f"--pyroscope http://127.0.0.1:{self.receiver([]).port}")
        self.until(lambda: self.metric('pmuagent_push_windows_total{result="expired"}') == 10)
        self.assertEqual(self.log().count("is not pushed"), 1)

    def test_the_command_line_adds_to_the_files_labels_and_outranks_its_rate(self):
        pathlib.Path("c.toml").write_text('frequency = 19\n[labels]\nzone = "a"\nrack = "1"\n')
        daemon = self.daemon("--config c.toml -e cpu-clock -c 5000000 --label rack=2 -- workload plain 100")
        self.assertEqual(daemon.wait(60), 0, self.log())
        labels = self.windows()[0].labels
        self.assertEqual([labels["zone"], labels["rack"]], [{"a"}, {"2"}])

    def test_it_slows_down_to_its_budget_and_the_weights_stay_right(self):
        busy = self.start("workload deep 100000")
        daemon = self.daemon(f"-p {busy.pid} -e cpu-clock -F 4999 --max-overhead 0.5%")
        self.until(lambda: self.metric("pmuagent_sampling_slowdown_ratio") > 1)
        self.assertIn("lowering the sampling frequency", self.log())
        slowed_at = len(self.windows()) + 1
        schedstat = pathlib.Path(f"/proc/{busy.pid}/schedstat")
        began_ns, ran_ns = time.monotonic_ns(), int(schedstat.read_text().split()[0])
        self.until(lambda: len(self.windows()) > slowed_at + 3)
        cpus_used = (int(schedstat.read_text().split()[0]) - ran_ns) / (time.monotonic_ns() - began_ns)
        self.stop(daemon)
        later = self.windows()[slowed_at:-1]
        seconds = sum(window.duration_ns for window in later) / 1e9
        self.assertLess(sum(window.events["cpu-clock"]["samples"] for window in later) / seconds, 2600)
        self.assertAlmostEqual(sum(window.totals["cpu_clock"] for window in later) / 1e9 / seconds / cpus_used, 1,
                               delta=0.3)

    def test_prometheus_answers_the_documented_query_for_a_pod(self):
        uid, container = "0f3c1a52-7d1e-4b7a-9c55-1d2e3f4a5b6c", "c0ffee00" * 8
        path = self.cgroup_of_pod(uid, container)
        os.makedirs(f"logs/pods/shop_cart-7d4b9c8f6d-x2x9z_{uid}")
        self.start(f"sh -c 'echo $$ >{path}/cgroup.procs; exec workload alternate 1000000000'")
        # So that the query runs without a PMU.
        self.daemon("--exact --kubelet-logs logs -e '{cpu-clock/name=cycles/,task-clock/name=instructions/}' "
                    f"--label namespace=none --cgroup {path} --otlp http://127.0.0.1:{self.receiver().port}",
                    "env NODE_NAME=node-7")
        pathlib.Path("prometheus.yml").write_text(json.dumps({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "deploy/alerts.yml")],
            "scrape_configs": [{"job_name": "pmuagent", "static_configs": [{"targets": [f"127.0.0.1:{self.port}"]}]}]}))
        port = free_port()
        self.start(f"prometheus --config.file prometheus.yml --storage.tsdb.path data "
                   f"--web.listen-address 127.0.0.1:{port} 2>prometheus.log")
        query = re.search(r"```promql\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.S)[1]

        def ratio_of_cart():
            results = json.loads(get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": query})))
            return [one["value"][1] for one in results["data"]["result"] if one["metric"] == {"service_name": "cart"}]

        self.assertAlmostEqual(float(self.until(ratio_of_cart)[0]), 1, delta=0.05)
        for rule in json.loads(get(port, "/api/v1/rules"))["data"]["groups"][0]["rules"]:
            self.assertNotEqual(rule["health"], "err", rule)
        metrics = get(self.port, "/metrics")
        for result in (run("promtool check metrics", input=metrics),
                       run(f"promtool check rules {ROOT}/deploy/alerts.yml")):
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        dashboard = (ROOT / "deploy/dashboard.json").read_text()
        for name in re.findall(r"pmuagent_\w+", (ROOT / "deploy/alerts.yml").read_text() + dashboard):
            self.assertIn(f"# TYPE {name} ", metrics)
        for panel in json.loads(dashboard)["panels"]:
            asked = urllib.parse.urlencode({"query": panel["targets"][0]["expr"].replace("$instance", ".*")})
            self.until(lambda: json.loads(get(port, "/api/v1/query?" + asked))["data"]["result"])
        labels = self.windows()[-1].labels
        if "[pmuagent]" in labels["comm"]:  # The profiler's own samples have only the host's labels.
            labels["namespace"].discard("none")
        self.assertEqual([labels[name] for name in ("host", "namespace", "pod", "container_id")],
                         [{"node-7"}, {"shop"}, {"cart-7d4b9c8f6d-x2x9z"}, {container}])

    def test_an_ordinary_user_with_the_units_capabilities_names_everything(self):
        unit = (ROOT / "deploy/pmuagent.service").read_text()
        capabilities = re.search("AmbientCapabilities=(.*)", unit)[1].lower().replace("cap_", "+").split()
        if int(pathlib.Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
            capabilities.append("+sys_admin")  # As the unit does.
        run("chmod 777 .; cp $(command -v pmuagent) .; mkdir -m 700 private; cp $(command -v workload) private/")
        self.start("private/workload user_and_kernel 100000")
        self.until(lambda: "workload" in run("cat /proc/[0-9]*/comm").stdout)
        os.remove("private/workload")
        granted = ",".join(["-all", *capabilities])
        with_tracefs = "unshare --mount sh -ec 'mount -t tracefs none /sys/kernel/tracing || :; exec \"$@\"' sh"
        daemon = self.daemon("-F 199 -e cpu-clock,sched:sched_process_exec",
                             f"{with_tracefs} setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs "
                             f"--bounding-set {granted} --inh-caps {granted} --ambient-caps {granted} env PATH=.")
        self.until(lambda: re.search(r"workload;_start;.*;main;user_and_kernel;.*;\w+_\[k\]",
                                     run("pmuagent report spool --format folded").stdout))
        self.stop(daemon)

    def test_descriptors_stay_flat_while_binaries_come_and_go(self):
        daemon = self.daemon("-F 999")
        # A file that is gone, with its process, before the agent looks can have no names.
        run("for i in $(seq 700); do cp $(command -v workload) w$i; ./w$i plain 5; rm -f w$((i - 100)); done")
        closed = len(self.windows())
        self.until(lambda: len(self.windows()) > closed + 3)
        self.assertLess(self.metric("process_open_fds"), 200 + 8 * os.cpu_count())
        self.stop(daemon)
        folded = run("pmuagent report spool --format folded --comm 'w[0-9]*'").stdout
        self.assertGreater(len(set(re.findall(r"^(w\d+);_start;.*;plain;", folded, re.M))), 660)

    def file_system_that_can_hang(self):
        """Shows the folder `real` at `mounted`. Stopping the process that it returns hangs the mount."""
        if not os.access("/dev/fuse", os.W_OK):
            self.skipTest("this host has no FUSE")
        os.mkdir("real")
        os.mkdir("mounted")
        server = self.start("bindfs -f real mounted")
        self.until(lambda: os.path.ismount("mounted"))
        self.addCleanup(lambda: (server.kill(), run("umount --lazy --no-canonicalize $PWD/mounted")))
        return server

    def test_samples_keep_arriving_while_a_targets_file_system_hangs(self):
        server = self.file_system_that_can_hang()
        shutil.copy(shutil.which("workload"), "real/stranded")
        stranded = self.start("mounted/stranded plain 100000")
        self.until(lambda: int(pathlib.Path(f"/proc/{stranded.pid}/stat").read_text().split()[13]) > 10)
        server.send_signal(signal.SIGSTOP)
        self.start("workload plain 100000")
        daemon = self.daemon("-e cpu-clock -F 199")
        self.until(lambda: len(self.windows()) >= 10)
        self.stop(daemon)
        self.assertIn("did not answer", self.log())
        self.assert_windows_meet_and_add_up(self.windows())
        profile = json.loads(run("pmuagent report spool --format json").stdout)
        self.assertEqual(profile["events"][0]["lost"], 0)
        weights = collections.Counter()
        for stack in profile["stacks"]:
            weights[stack["comm"], stack.get("cut_reason"), "plain" in stack["frames"]] += stack["values"]["cpu-clock"]
        # Both ran all the time, so each has about half of the samples.
        self.assertGreater(weights["workload", None, True] / weights.total(), 0.3, weights)
        self.assertGreater(weights["stranded", "stalled-file", False] / weights.total(), 0.3, weights)

    def test_samples_keep_arriving_while_the_spool_is_stalled(self):
        server = self.file_system_that_can_hang()
        os.symlink("mounted", "spool")
        daemon = self.daemon("-e syscalls:sys_enter_getppid --comm traced")
        self.until(self.windows)
        server.send_signal(signal.SIGSTOP)
        for _ in range(5):
            before = self.metric("pmuagent_windows_postponed_total")
            run("traced ask_parent 1000", check=True)
            self.until(lambda: self.metric("pmuagent_windows_postponed_total") > before)
        server.send_signal(signal.SIGCONT)
        self.stop(daemon)
        self.assertIn("the open one is kept open", self.log())
        self.assert_windows_meet_and_add_up(self.windows())
        self.assertEqual(sum(window.totals["syscalls_sys_enter_getppid"] for window in self.windows()), 5000)

    def test_a_window_that_is_slow_to_close_has_the_counts_of_its_own_time(self):
        self.start("workload many_stacks 100000")
        daemon = self.daemon("-e cpu-clock -F 4999")
        for count in range(1, 6):
            self.until(lambda: len(self.windows()) >= count)
            daemon.send_signal(signal.SIGSTOP)
            time.sleep(0.7)
            daemon.send_signal(signal.SIGCONT)
        self.stop(daemon)
        for window in self.windows()[1:-1]:
            self.assertAlmostEqual(window.events["cpu-clock"]["total"] / window.duration_ns / os.cpu_count(), 1,
                                   delta=0.2)
            self.assertGreater(window.duration_ns, 100e6)

    def test_it_stores_its_window_and_fails_if_its_sandbox_is_killed(self):
        daemon = self.daemon()
        self.until(self.windows)
        stored = len(self.windows())
        os.kill(int(pathlib.Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text()), signal.SIGKILL)
        self.assertEqual(daemon.wait(30), 1)
        self.assertIn("was killed", self.log())
        self.assertGreater(len(self.windows()), stored)

    def labels_from(self, config):
        shutil.rmtree("spool", ignore_errors=True)
        self.assertEqual(self.daemon(f"--config {config} -F 499 -- workload plain 100").wait(60), 0, self.log())
        labels = {}
        for window in self.windows():
            labels |= {name: text for name, texts in window.labels.items() for text in texts}
        return labels

    def test_toml_means_what_its_specification_says(self):
        forms = ('[ labels ]\nversion = "v1"\nsite = "Z\\u00fcrich \\" # x"\nrelease = 1.10 # y\npath = \'a\\b\'\n',
                 'max-series = 1_000\nlabels = {site = "Zürich", release = 1.10, day = 2026-01-31}\n')
        for text in forms:
            pathlib.Path("c.toml").write_text(text)
            expected = tomllib.loads(text, parse_float=str)["labels"]
            labels = self.labels_from("c.toml")
            self.assertEqual({name: labels.get(name) for name in expected},
                             {name: str(value) for name, value in expected.items()})
        self.assertNotIn("TOML", self.log())

    def test_the_configs_and_an_unsent_spool_of_earlier_releases_still_work(self):
        for release in (ROOT / "tests/fixtures/release-25a817f", ROOT / "tests/fixtures/release-81048dc"):
            labels = self.labels_from(release / "daemon.toml")
            for name, text in json.loads((release / "daemon.toml.labels.json").read_text()).items():
                self.assertEqual(labels.get(name), text)
            shutil.rmtree("spool")
        shutil.copytree(release / "spool", "spool", copy_function=shutil.copy)  # With new times, lest they age out.
        stored, unsent = self.windows(), list(pathlib.Path("spool").glob(".unsent-*"))
        self.assertEqual(len(unsent), len(stored))
        receiver = self.receiver()
        daemon = self.daemon(f"--pyroscope http://127.0.0.1:{receiver.port}")
        self.until(lambda: not any(marker.exists() for marker in unsent))
        self.assertEqual(self.metric('pmuagent_push_windows_total{result="unreadable"}'), 0)
        self.stop(daemon)
        self.assertEqual([window.totals for window in self.windows()[:len(stored)]], [w.totals for w in stored])

    def test_packed_windows_count_as_they_did(self):
        calls = "-e syscalls:sys_enter_getppid -c 1 --interval 100ms"
        self.assertEqual(self.daemon(f"{calls} --pack-after ' Never' -- sh -c 'for i in $(seq 30); do "
                                     "traced ask_parent 1000; sleep 0.2; done >/dev/null'").wait(60), 0, self.log())
        before, count = run("pmuagent report spool --format folded").stdout, len(self.windows())
        until = f"--until {time.strftime('%FT%TZ', time.gmtime(time.time() + 1))}"
        time.sleep(1)
        daemon = self.daemon(f"{calls} --pack-after 1s -- sleep 100")
        self.until(lambda: list(pathlib.Path("spool").glob("*.pack")))
        self.until(lambda: self.metric("pmuagent_spool_windows") > count)
        self.stop(daemon)
        self.assertLess(len(self.windows()), count)
        self.assertEqual(run(f"pmuagent report spool {until} --format folded").stdout, before)
        run(f"pmuagent report spool {until} -o all.pb.gz")
        totals = Pprof(pathlib.Path("all.pb.gz").read_bytes()).totals
        self.assertEqual(totals["syscalls_sys_enter_getppid"], 30_000 + 1)  # And the shell's.
        self.assertIn("or never", run("pmuagent daemon --check-config --pack-after soon").stderr)

    def test_a_file_with_no_certificate_is_refused(self):
        result = run("echo text >ca.pem; pmuagent daemon --check-config --otlp https://127.0.0.1:1 --ca-file ca.pem")
        self.assertEqual(result.returncode, 2)
        self.assertIn("no certificate", result.stderr)

    def test_a_config_file(self):
        def check(text, arguments=""):
            pathlib.Path("c.toml").write_bytes(text.encode())
            result = run(f"pmuagent daemon --config c.toml --check-config {arguments}")
            return result.returncode, result.stderr

        saved = '\ufeff# x\r\nInterval = "10 s" # y\r\nmax_overhead=2\r\n' \
                'events = [\r\n  "{cpu-clock,faults}", # z\r\n' \
                '  "cs",\r\n]\r\nexact = true\r\n\r\n[labels] # ours\r\nZone = "a b"\r\n'
        self.assertEqual(check(saved), (0, ""))
        self.assertEqual(check(saved.replace(" = ", "\u00a0=\u00a0")), (0, ""))
        self.assertEqual(check('interval = "soon"', "--interval 5 -e cpu-clock"), (0, ""))
        for text, message in (("intervl = 5", "unknown key 'intervl'; did you mean interval"),
                              ("[push]\nurl = 1", "unknown key 'push.url'"), ("interval: 5", 'as interval = "5"'),
                              ("# x\ncomm = app#1 # y",
                               'line 2 of the config file is not valid TOML; write it as comm = "app#1"'),
                              ("label = [a=b, “c=d”]", 'label = ["a=b", "c=d"]'),
                              ("pyroscope = http://u:hidden@127.0.0.1", '"http://127.0.0.1"'),
                              ("token = hidden", "line 1"), ("exact = true\nexact = false", "twice"),
                              *((f"{key} = []", f"'{key}' is empty")
                                for key in ("pid", "tid", "comm", "cgroup", "cpu")),
                              ("[pid]", "'pid' is empty"), ("pids = []", "did you mean pid"),
                              ('interval = "soon"', "not a time"), ('events = "cycels"', "did you mean cycles"),
                              ('pyroscope = "http://u:hidden@127.0.0.1"', "--token-file"),
                              ('listen = "a#b"', "'a#b'"), ("[labels]\nexact = true", "move it above"),
                              ('pyroscope = "http://127.0.0.1"\ntoken-file = "glc_hidden0123456789"', "the token file"),
                              ("glc_hidden0123456789abcdef0123", "not valid TOML"),
                              ('cgroup = "no-such.slice"', "cgroup"), ("frequency = 900000000", "kernel's limit"),
                              ("listen = 70000", "from 1 to 65535"), ('label = "a-b=c"', "NAME=VALUE")):
            status, error = check(text)
            self.assertEqual(status, 2, text)
            self.assertIn(message, error)
            self.assertNotIn("hidden", error)
        self.assertEqual(run("pmuagent daemon --config absent --check-config").returncode, 2)

    def test_a_check_without_a_config_file_says_so(self):
        result = run("pmuagent daemon --check-config")
        self.assertEqual(result.returncode, 0)
        self.assertIn("add --config FILE", result.stderr)


if __name__ == "__main__":
    unittest.main()
