"""What the tests of the daemon share. scripts/test gives them a pid namespace of their own."""
import collections
import http.server
import json
import os
import pathlib
import re
import socket
import subprocess
import tempfile
import threading
import time
import unittest
import urllib.request

from receiver import Pprof, Receiver

ROOT = pathlib.Path(__file__).resolve().parent.parent.parent
os.environ["no_proxy"] = "127.0.0.1,localhost"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(port, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as reply:
        return reply.read().decode()


def run(command, **options):
    return subprocess.run(command, shell=True, capture_output=True, text=True, **options)


class FleetTest(unittest.TestCase):
    def setUp(self):
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        self.port = free_port()
        pathlib.Path("log").touch()

    def start(self, command, **options):
        process = subprocess.Popen(["sh", "-c", "exec " + command], **options)
        self.addCleanup(lambda: (process.kill(), process.wait()))
        return process

    def daemon(self, arguments="", prefix=""):
        events = "" if " -e " in f" {arguments}" else "-e '{cpu-clock,faults}'"
        interval = "" if "--interval" in arguments else "--interval 500ms"
        return self.start(f"{prefix} pmuagent daemon --allow-pid-namespace --spool spool {interval} "
                          f"--listen {self.port} {events} {'' if 'overhead' in arguments else '--max-overhead 100'} "
                          f"{arguments} 2>>log")

    def receiver(self, *arguments):
        receiver = Receiver(*arguments)
        self.addCleanup(lambda: receiver.stop())
        return receiver

    def until(self, condition):
        for _ in range(1200):
            try:
                if result := condition():
                    return result
            except OSError:
                pass
            time.sleep(0.05)
        self.fail("it never happened; the log:\n" + self.log())

    def stop(self, daemon):
        daemon.terminate()
        self.assertEqual(daemon.wait(15), 0, self.log())

    def log(self):
        return pathlib.Path("log").read_text()

    def windows(self):
        return [Pprof(path.read_bytes()) for path in sorted(pathlib.Path("spool").glob("*.pb.gz"))]

    def metric(self, series):
        found = re.search(f"^{re.escape(series)} (.*)", get(self.port, "/metrics"), re.M)
        return float(found[1]) if found else 0

    def report(self, arguments):
        result = run(f"pmuagent report {arguments} --format json")
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    def serve(self, handler):
        """Returns the port."""
        server = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        return server.server_port

    def service_manager(self):
        """Returns the prefix of a command whose lines for systemd go to `notifications`."""
        listener, path = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), tempfile.mktemp(dir=os.getcwd())
        listener.bind(path)
        self.notifications = lines = []

        def listen():
            while True:
                lines.extend(listener.recv(4096).decode().splitlines())

        threading.Thread(target=listen, daemon=True).start()
        return f"env NOTIFY_SOCKET={path}"

    def cgroup_of_pod(self, uid, container):
        mount = run("findmnt -nfo TARGET -t cgroup2").stdout.strip()
        if not mount:
            self.skipTest("this host has no cgroup v2")
        path = pathlib.Path(mount, f"pmuagent-test-{self.port}", f"kubepods-pod{uid.replace('-', '_')}.slice",
                            f"cri-containerd-{container}.scope")
        path.mkdir(parents=True)
        self.addCleanup(lambda: [folder.rmdir() for folder in (path, *path.parents[:2])])
        return path

    def assert_windows_meet_and_add_up(self, windows):
        for window, following in zip(windows, windows[1:]):
            self.assertEqual(window.start_ns + window.duration_ns, following.start_ns)
        for event in (event for window in windows for event in window.events.values()):
            self.assertEqual(sum(event[entry] for entry in ("attributed", "idle", "filtered", "lost", "unsampled")),
                             event["total"])

    def assert_otlp_is_the_spool(self, samples):
        """The daemon has had `workload alternate`, and the labels host=h1, version=1.4 and zone=a."""
        sent, stored = collections.Counter(), collections.Counter()
        for sample in samples:
            names = tuple(name.replace(";", ":") for name, _ in sample.frames if name and name != "[truncated]")
            # A tick that lands in our own BPF program is the profiler's, which has no pid.
            task = sample.attributes["thread.name"], int(sample.attributes.get("process.pid", 0))
            sent[sample.type, *task, names] += sample.value
            self.assertLessEqual({"host.name": "h1", "service.version": "1.4", "zone": "a"}.items(),
                                 sample.attributes.items())
        for stack in self.report("spool")["stacks"]:
            names = tuple(name.removesuffix("_[k]") for name in stack["frames"] if not name.startswith("["))
            for event, value in stack["values"].items():
                stored[event.replace("-", "_"), stack["comm"], stack["pid"], names] += value
        self.assertEqual(sent, +stored)
        frames = {name: attributes for sample in samples for name, attributes in sample.frames}
        self.assertIn(frames["fault"]["process.executable.build_id.gnu"],
                      run("readelf -n $(command -v workload)").stdout)
        self.assertEqual([frames[name]["profile.frame.type"] for name in ("fault", "do_madvise")], ["native", "kernel"])
