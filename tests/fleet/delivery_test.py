"""What reaches a stand-in server, however that answers."""
import collections
import http.server
import json
import pathlib
import socket
import subprocess
import threading

from harness import FleetTest, get, run
from receiver import Otlp


def totals_of(windows):
    return +sum((window.totals for window in windows), collections.Counter())


class DeliveryTest(FleetTest):
    def run_many_programs(self, count):
        run(f"for i in $(seq {count}); do cp $(command -v workload) w$i; done")
        return f"sh -c 'for i in $(seq {count}); do ./w$i plain 20; done; sleep 1'"

    def deliver_the_rest(self, arguments):
        daemon = self.daemon(f"{arguments} --comm nothing")
        self.until(lambda: self.metric("pmuagent_windows_total") and not self.metric("pmuagent_push_pending_windows"))
        self.stop(daemon)

    def test_no_series_arrives_twice_after_a_429_a_lost_answer_or_a_kill(self):
        receiver = self.receiver([200, 200, 429, 200, "keep and hang up", 200, "keep and stall"])
        receiver.script_of_queries = [503]
        arguments = f"-F 499 --interval 60 --pyroscope http://127.0.0.1:{receiver.port}"
        self.assertEqual(self.daemon(f"{arguments} -- {self.run_many_programs(6)}").wait(60), 0)
        daemon = self.daemon(f"{arguments} --comm nothing")
        self.until(lambda: not receiver.script)
        daemon.kill()
        daemon.wait()
        self.deliver_the_rest(arguments.replace("--interval 60", ""))
        self.assertEqual(receiver.totals(), totals_of(self.windows()))

    def test_a_series_that_may_arrive_twice_is_told(self):
        receiver = self.receiver(["keep and hang up"])
        receiver.script_of_queries = [403]
        self.daemon(f"--pyroscope http://127.0.0.1:{receiver.port}")
        self.until(lambda: self.metric("pmuagent_push_possible_duplicates_total") == 1)
        self.until(lambda: "may count twice" in self.log())

    def test_an_otlp_window_that_is_sent_twice_is_told_and_one_that_was_turned_away_is_not(self):
        collector = self.receiver([503, 200, "keep and hang up"])
        self.daemon(f"--otlp http://127.0.0.1:{collector.port}")
        self.until(lambda: self.metric('pmuagent_push_windows_total{result="delivered"}') >= 3)
        self.assertEqual(self.metric("pmuagent_push_possible_duplicates_total"), 1)
        self.assertIn("may count twice", self.log())

    def test_at_the_servers_series_limit_the_rest_arrives_in_one_series(self):
        receiver = self.receiver()
        receiver.most_series = 5
        arguments = f"-F 499 --pyroscope http://127.0.0.1:{receiver.port}"
        self.assertEqual(self.daemon(f"{arguments} --interval 60 -- {self.run_many_programs(20)}").wait(60), 0)
        self.assertIn("series limit", self.log())
        self.assertEqual(receiver.totals(), totals_of(self.windows()))
        overflow = [profile for labels, profile in receiver.kept if labels.get("overflow") == "true"]
        self.assertGreater(totals_of(overflow)["cpu_clock"], 0.6 * receiver.totals()["cpu_clock"])

    def test_a_wrong_token_or_url_keeps_the_data_and_is_told_everywhere(self):
        self.start("workload plain 100000")
        for status, remedy in (401, "token"), (403, "token"), (404, "URL"), ("web page", "URL"):
            receiver = self.receiver([status] * 999)
            daemon = self.daemon(f"--pyroscope http://127.0.0.1:{receiver.port}", self.service_manager())
            self.until(lambda: self.metric('pmuagent_push_config_error{destination="pyroscope"}'))
            told = f"configuration error.*{status}.*{remedy}"
            self.assertRegex(get(self.port, "/healthz"), told)
            answer = "200 with a web page" if status == "web page" else status
            self.until(lambda: any(f"answers {answer}" in line for line in self.notifications))
            self.assertRegex(self.log(), told)
            receiver.script.clear()
            self.until(lambda: not self.metric('pmuagent_push_config_error{destination="pyroscope"}'))
            self.until(lambda: not self.metric("pmuagent_push_pending_windows"))
            self.stop(daemon)
            self.assertEqual(receiver.totals(), totals_of(self.windows()))
            run("rm -r spool")

    def test_an_endless_reply_is_not_read_to_its_end(self):
        receiver = self.receiver(["flood"])
        self.daemon(f"--pyroscope http://127.0.0.1:{receiver.port}")
        self.until(lambda: self.metric('pmuagent_push_windows_total{result="delivered"}'))
        self.assertLess(self.until(lambda: receiver.flooded_bytes), 32 << 20)

    def test_idle_connections_do_not_keep_the_status_from_others(self):
        self.daemon()
        self.until(lambda: get(self.port, "/healthz"))
        idle = [self.enterContext(socket.create_connection(("127.0.0.1", self.port))) for _ in range(100)]
        self.assertEqual(get(self.port, "/healthz"), "ok\n")
        idle[0].sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        self.assertIn(b" 200 ", idle[0].recv(99), "the answer has waited for the first to time out")

    def test_otlp_has_the_totals_the_frames_and_the_attributes_while_pyroscope_is_down(self):
        collector, pyroscope = self.receiver([503]), self.receiver([503] * 999)
        pathlib.Path("token").write_text("only-for-pyroscope")
        arguments = (f"--otlp http://127.0.0.1:{collector.port} --pyroscope http://127.0.0.1:{pyroscope.port} "
                     "--token-file token --label host=h1 --label version=1.4 --label zone=a -F 199")
        self.start("workload alternate 1000000000")
        daemon = self.daemon(arguments)
        self.until(lambda: len(collector.otlp) > 3)
        self.stop(daemon)
        pyroscope.script.clear()
        self.deliver_the_rest(arguments)
        samples = [sample for body in collector.otlp for sample in Otlp(body).samples]
        self.assert_otlp_is_the_spool(samples)
        self.assertEqual(pyroscope.totals(), totals_of(self.windows()))
        self.assertEqual({request.headers["Authorization"] for request in collector.requests}, {None})

    def test_unnamed_code_keeps_its_offset_and_build_id_and_debuginfod_names_it_later(self):
        run("cp $(command -v workload) shop; objcopy --only-keep-debug shop debug; strip shop", check=True)
        build_id = run("readelf -n shop").stdout.split("Build ID: ")[1].split()[0]
        release = threading.Event()

        class Debuginfod(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                release.wait()
                body = pathlib.Path("debug").read_bytes() if build_id in self.path else bytes(150_000)
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(body)

        server = self.serve(Debuginfod)
        self.addCleanup(release.set)
        receiver = self.receiver()
        self.start("./shop plain 100000")
        daemon = self.daemon("--comm shop --debuginfod --debuginfod-size 200K "
                             f"--pyroscope http://127.0.0.1:{receiver.port}",
                             f"env DEBUGINFOD_URLS=http://127.0.0.1:{server}")
        self.until(lambda: len(receiver.kept) > 2)
        stripped = [mapping for _, profile in receiver.kept for mapping in profile.mappings if mapping.id == build_id]
        self.assertTrue(stripped and not any(mapping.has_functions for mapping in stripped))
        listing = run("nm -S debug").stdout
        start, size = (int(word, 16) for line in listing.splitlines() if line.endswith(" spin")
                       for word in line.split()[:2])
        self.assertTrue(any(0 <= offset - start < size for mapping in stripped for offset in mapping.offsets))
        release.set()
        self.until(lambda: ";main;plain;spin" in run("pmuagent report spool --format folded").stdout)
        self.stop(daemon)
        cached = pathlib.Path("spool/.debuginfod").glob("*/debuginfo")
        self.assertLess(sum(path.stat().st_size for path in cached), 360_000, "the limit, and one that is on its way")

    def test_a_container_has_its_image_its_version_and_its_pods_chosen_labels(self):
        uid, container = "0f3c1a52-7d1e-4b7a-9c55-1d2e3f4a5b6c", "c0ffee00" * 8
        path = self.cgroup_of_pod(uid, container)
        bundle = pathlib.Path("host/run/containerd/io.containerd.runtime.v2.task/k8s.io", container)
        bundle.mkdir(parents=True)
        (bundle / "config.json").write_text('{"annotations": {"io.kubernetes.cri.image-name": "shop/cart:v7"}}')
        pods = {"items": [{"metadata": {"uid": uid, "name": "cart-0", "namespace": "shop",
                                        "labels": {"example.com/team": "pay", "secret": "x"}}}]}

        class Kubelet(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(json.dumps(pods).encode())

        self.start(f"sh -c 'echo $$ >{path}/cgroup.procs; exec workload plain 100000'")
        daemon = self.daemon(f"--cgroup {path} --host-root host --pod-label example.com/team "
                             f"--pods-url http://127.0.0.1:{self.serve(Kubelet)}/pods")
        self.until(lambda: len(self.windows()) > 2)
        self.stop(daemon)
        rows = self.report("spool --sort Service_Name,image,version,example_com_team")["rows"]
        self.assertEqual([row["keys"] for row in rows],
                         [{"service_name": "cart", "image": "shop/cart:v7", "version": "v7",
                           "example_com_team": "pay"}])
        self.assertIn("cannot sort by 'secret'", run("pmuagent report spool --sort secret").stderr)

    def test_spools_are_compared_by_version_and_mixed_cpus_are_told(self):
        for version, work in ("A", "plain 300"), ("B", "alternate 100000"):
            pathlib.Path("cpuinfo").write_text(f"model name\t: CPU of {version}\n")
            subprocess.run(["unshare", "--mount", "sh", "-ec", "mount --bind cpuinfo /proc/cpuinfo; pmuagent daemon "
                            f"-e '{{cpu-clock,faults}}' -F 499 --spool all/{version} --label version={version} "
                            f"-- workload {work}"], check=True, capture_output=True)
        self.assertRegex(run("pmuagent report all").stderr, "2 CPU models.*CPU of A.*CPU of B")
        self.assertNotIn("CPU models", run("pmuagent report all --sort cpu_model,symbol").stderr)
        self.assertEqual(self.report("all --query version=A")["rows"], self.report("all/A")["rows"])
        self.assertEqual(self.report("all --base-query version=A --query version=B --value faults"),
                         self.report("all/B --base all/A --value faults"))
        best = self.report("all/B --value faults_per_ms --sort symbol")
        self.assertIn("faults_per_ms", best["metrics"])
