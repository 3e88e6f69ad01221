"""Daemons with a real Pyroscope and a real OpenTelemetry Collector, whose programs are $PYROSCOPE and $OTELCOL."""
import collections
import json
import os
import pathlib
import sys
import unittest

sys.path.append(str(pathlib.Path(__file__).parent.parent / "fleet"))
from harness import FleetTest, free_port, get, run  # noqa: E402
from receiver import Otlp  # noqa: E402


def rows_of(report):
    return {tuple(row["keys"].values()): ({name: value for name, value in row["values"].items() if value},
                                          row.get("metrics")) for row in report["rows"]}


@unittest.skipUnless(os.environ.get("PYROSCOPE"), "set PYROSCOPE to the path of a Pyroscope binary")
class PyroscopeTest(FleetTest):
    def start_server(self, options=""):
        self.server_port, gossip, grpc = free_port(), free_port(), free_port()
        addresses = " ".join(f"-{ring}instance-addr=127.0.0.1" for ring in (
            "distributor.ring.", "compactor.ring.", "overrides-exporter.ring.", "query-frontend.",
            "query-scheduler.ring.", "store-gateway.sharding-ring."))
        self.start(f"{os.environ['PYROSCOPE']} -usage-stats.enabled=false -self-profiling.disable-push=true "
                   f"-server.http-listen-address=127.0.0.1 -server.http-listen-port={self.server_port} "
                   f"-server.grpc-listen-address=127.0.0.1 -server.grpc-listen-port={grpc} "
                   f"-memberlist.bind-addr=127.0.0.1 -memberlist.advertise-addr=127.0.0.1 "
                   f"-memberlist.bind-port={gossip} -ingester.lifecycler.addr=127.0.0.1 "
                   f"-ingester.min-ready-duration=0s {addresses} {options} 2>>server.log")
        self.until(lambda: get(self.server_port, "/ready"))
        self.url = f"http://127.0.0.1:{self.server_port}"

    def deliver_the_rest(self, spool, url):
        self.until(lambda: run(f"pmuagent daemon --spool {spool} --comm nothing -e cpu-clock -d 2 --pyroscope {url}")
                   and not list(pathlib.Path(spool).glob(".unsent-*")))

    def test_the_fleets_report_is_that_of_the_merged_spools(self):
        self.start_server()
        proxy = self.receiver([200] * 5 + [429] + [200] * 5 + ["keep and hang up"] + [503] * 4 + [200] * 9 +
                              ["keep and stall"])
        proxy.upstream = self.url
        url = f"http://127.0.0.1:{proxy.port}"
        hosts = (("a", "1.0", "alternate 1000000000"), ("b", "1.0", "user_and_kernel 2000"),
                 ("c", "2.0", "deep 100000"))
        daemons = [self.start(f"pmuagent daemon -e '{{cpu-clock,page-faults}}' -F 199 --interval 1 --max-overhead 100 "
                              f"--spool all/{host} --label host={host} --label version={version} --pyroscope {url} -- "
                              f"sh -c 'md5sum /dev/zero & while :; do workload {work}; done' 2>>log")
                   for host, version, work in hosts]
        self.until(lambda: not proxy.script)
        for daemon in daemons:
            daemon.kill()
            daemon.wait()
        run("pkill -x sh; pkill -x md5sum; pkill -x workload")
        for host, _, _ in hosts:
            self.deliver_the_rest(f"all/{host}", url)

        for options in ("--sort comm,dso,symbol", "--sort host,version,service_name,symbol --value faults_per_ms",
                        "--query '{version=\"1.0\",host!=\"b\"}' --sort symbol"):
            self.assertEqual(rows_of(self.report(f"--pyroscope {self.url} {options}")),
                             rows_of(self.report(f"all {options}")), options)
        folded = [sorted(run(f"pmuagent report {source} --format folded --focus 'vfs_read|spin'").stdout.splitlines())
                  for source in (f"--pyroscope {self.url}", "all")]
        self.assertTrue(any("vfs_read_[k]" in line for line in folded[0]))
        self.assertEqual(*(sum(int(line.split()[-1]) for line in lines if "vfs_read_[k]" in line) for lines in folded))
        seconds = self.report("all --query 'version=~.+'")["duration_s"]
        for since in "100s", "7m", "1h", "6h":
            estimate = self.report(f"--pyroscope {self.url} --since {since}")["duration_s"]
            self.assertAlmostEqual(estimate, seconds, delta=len(hosts) * 1.5, msg="a window and a step on each host")
        change = run(
            f"pmuagent report --pyroscope {self.url} --base-query version=1.0 --query version=2.0 -o d.html -o d.txt")
        self.assertEqual(change.returncode, 0, change.stderr)
        self.assertIn("spin", pathlib.Path("d.txt").read_text())
        self.assertIn("no profile", run(f"pmuagent report --pyroscope {self.url} --query host=z").stderr)

    def test_a_metric_needs_its_events_counted_on_every_host_but_not_above_zero(self):
        self.start_server()
        both = "{cpu-clock,syscalls:sys_enter_getppid}"
        for host, events, work in (("calls", both, "suspect calls 1000"), ("spins", both, "workload plain 200"),
                                   ("other", "cpu-clock", "suspect calls 100000")):
            run(f"pmuagent daemon -e '{events}' -F 999 --max-overhead 100 --spool {host} --label host={host} "
                f"--pyroscope {self.url} -- {work}", check=True)
            self.deliver_the_rest(host, self.url)
        options = "-M \"rate='syscalls:sys_enter_getppid'/cpu-clock\" --sort host"
        report = self.report(f"--pyroscope {self.url} {options} --query 'host!=other'")
        self.assertEqual(rows_of(report), rows_of(self.report(f"calls spins {options}")))
        self.assertGreater(report["metrics"]["rate"], 0)
        self.assertIsNone(self.report(f"--pyroscope {self.url} {options}")["metrics"]["rate"])

    def test_all_of_the_weight_arrives_at_the_series_limit(self):
        self.start_server("-ingester.max-global-series-per-tenant=15")
        run("for i in $(seq 30); do cp $(command -v workload) w$i; done")
        daemon = self.daemon(
            f"--interval 60 -F 499 --pyroscope {self.url} -- sh -c 'for i in $(seq 30); do ./w$i plain 20; done'")
        self.assertEqual(daemon.wait(60), 0)
        self.deliver_the_rest("spool", self.url)
        self.assertIn("series limit", self.log())
        self.assertEqual(rows_of(self.report(f"--pyroscope {self.url} --sort comm")),
                         rows_of(self.report("spool --sort comm")))
        self.assertGreater(len(self.report(f"--pyroscope {self.url} --query overflow=true --sort comm")["rows"]), 20)

    def test_stripped_code_is_named_later_on_a_machine_that_never_had_it(self):
        self.start_server()
        run("cp $(command -v workload) shop; objcopy --only-keep-debug shop debuginfo; strip shop", check=True)
        self.assertEqual(self.daemon(f"-F 499 --pyroscope {self.url} -- ./shop plain 300").wait(60), 0)
        self.deliver_the_rest("spool", self.url)
        folder = "server/buildid/" + run("readelf -n shop").stdout.split("Build ID: ")[1].split()[0]
        run(f"mkdir -p {folder}; mv debuginfo {folder}; mv shop {folder}/executable")
        report = f"pmuagent report --pyroscope {self.url} --format folded"
        self.assertRegex(run(report).stdout, r";\[shop\+0x\w+\] ")
        named = run(f"DEBUGINFOD_URLS=file://$PWD/server DEBUGINFOD_CACHE_PATH=cache {report} --debuginfod")
        self.assertIn(";main;plain;spin ", named.stdout)


@unittest.skipUnless(os.environ.get("OTELCOL"), "set OTELCOL to the path of a Collector with the OTLP/HTTP exporter")
class CollectorTest(FleetTest):
    def test_it_receives_the_totals_the_frames_and_the_attributes(self):
        port, sink = free_port(), self.receiver()
        pathlib.Path("collector.yaml").write_text(json.dumps({
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}},
            "exporters": {"otlp_http": {"endpoint": f"http://127.0.0.1:{sink.port}", "encoding": "json"}},
            "service": {"telemetry": {"metrics": {"level": "none"}},
                        "pipelines": {"profiles": {"receivers": ["otlp"], "exporters": ["otlp_http"]}}}}))
        self.start(f"{os.environ['OTELCOL']} --config collector.yaml --feature-gates=service.profilesSupport 2>>log")
        self.start("workload alternate 1000000000")
        daemon = self.daemon(
            f"--otlp http://127.0.0.1:{port} --label host=h1 --label version=1.4 --label zone=a -F 199")
        self.until(lambda: len(sink.otlp) > 3 and not self.metric("pmuagent_push_pending_windows"))
        self.stop(daemon)
        self.until(lambda: len(sink.otlp) >= sum(bool(+collections.Counter(one.totals)) for one in self.windows()))
        self.assert_otlp_is_the_spool([sample for body in sink.otlp for sample in Otlp(json.loads(body)).samples])
