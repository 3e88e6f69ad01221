"""The static file, in the container image's files and with nothing else."""
import http.server
import json
import os
import pathlib
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]


def answer_names(server):
    """Says that every name is 127.0.0.1."""
    while True:
        query, client = server.recvfrom(512)
        end = query.index(b"\0", 12) + 5
        record = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\x7f\0\0\1" if query[end - 3] == 1 else b""
        server.sendto(query[:2] + b"\x81\x80\0\1\0" + bytes([bool(record)]) + bytes(4) + query[12:end] + record, client)


class StaticFile(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.image = pathlib.Path(os.environ["IMAGE_FILES"])

    def setUp(self):
        self.root = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.root.chmod(0o755)
        shutil.copy(self.image / "usr/bin/pmuagent", self.root)
        shutil.copy(ROOT / "build/workload-static", self.root / "workload")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def run_in_root(self, *arguments):
        script = """mkdir -p proc sys; mount -t proc proc proc; mount --rbind /sys sys
                    exec env -i "$(command -v chroot)" . /pmuagent "$@" """
        return subprocess.run(["unshare", "--mount", "sh", "-ec", script, "sh", *arguments], cwd=self.root,
                              capture_output=True, text=True, timeout=120)

    def test_the_image_has_little_more_than_the_file(self):
        sizes = {path.name: path.stat().st_size for path in self.image.rglob("*") if path.is_file()}
        self.assertLess(sizes["pmuagent"], 20e6)
        self.assertLess(sum(sizes.values()) - sizes["pmuagent"], 4e6)
        notices = (self.image / "usr/share/doc/pmuagent/NOTICES").read_text()
        for source in "glibc", "elfutils", "openssl", "curl", "libbpf", "abseil", "capstone":
            self.assertIn(f"\n======== {source} ", notices)

    def test_it_records_whole_stacks_in_an_empty_root(self):
        for mode in [], ["--no-bpf"]:
            done = self.run_in_root(*mode, "-e", "cpu-clock", "--format=json", "--", "/workload", "plain", "400")
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            profile = json.loads(done.stdout)
            whole = sum(stack["values"]["cpu-clock"] for stack in profile["stacks"]
                        if stack["complete"] and "spin" in stack["frames"])
            self.assertGreater(whole / profile["events"][0]["attributed"], 0.97)

    def test_what_the_dynamic_build_loads_on_request_is_linked(self):
        self.run_in_root("-e", "cpu-clock", "-o", "p.pb.gz", "--", "/workload", "plain", "200")
        self.assertRegex(self.run_in_root("report", "p.pb.gz", "--annotate", "spin").stdout, r"\b(cmp|add)")
        self.assertRegex(self.run_in_root("selftest").stdout, r"\bpass\b")

    def test_it_knows_users_by_name_whatever_nsswitch_says(self):
        self.write("etc/nsswitch.conf", "passwd: sss systemd files\ngroup: sss files\n")
        self.write("etc/passwd", "shop:x:1234:1234::/:/none\n")
        command = "-e", "cpu-clock", "--", "/workload", "plain", "100"
        self.assertEqual(self.run_in_root("--run-as", "shop", *command).returncode, 0)
        self.assertEqual(self.run_in_root("--run-as", "till", *command).returncode, 2)

    def test_it_pushes_over_tls_to_a_name_from_dns_with_red_hats_certificates(self):
        subprocess.run("openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=profiles.test "
                       "-addext subjectAltName=DNS:profiles.test".split(), cwd=self.root, check=True,
                       capture_output=True)
        bodies = []

        class Receiver(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response_only(200)
                self.end_headers()

        server = self.enterContext(http.server.HTTPServer(("127.0.0.1", 0), Receiver))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.root / "cert", self.root / "key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        names = socket.socket(type=socket.SOCK_DGRAM)
        names.bind(("127.0.0.1", 53))
        threading.Thread(target=answer_names, args=(names,), daemon=True).start()
        self.write("etc/resolv.conf", "nameserver 127.0.0.1\n")
        self.write("etc/nsswitch.conf", "hosts: mdns4_minimal [NOTFOUND=return] resolve\n")
        daemon = ("daemon", "-e", "cpu-clock", "--spool", "/spool", "--pyroscope",
                  f"https://profiles.test:{server.server_port}", "--", "/workload", "plain", "300")

        self.assertRegex(self.run_in_root(*daemon).stderr, "cannot push.*(cert|SSL)")
        self.assertEqual(bodies, [])
        self.write("etc/pki/tls/certs/ca-bundle.crt", (self.root / "cert").read_text())
        self.assertNotIn("warning", self.run_in_root(*daemon).stderr)
        self.assertIn(b"service_name", bodies[0])
