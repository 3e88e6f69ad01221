"""A stand-in for Pyroscope on loopback, and a reader of pprof that shares no code with the agent."""
import collections
import gzip
import http.server
import json
import ssl
import threading
import time


def varint(data, at):
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number, at


def fields(data):
    found, at = collections.defaultdict(list), 0
    while at < len(data):
        key, at = varint(data, at)
        value, at = varint(data, at)
        if key & 7 == 2:
            value, at = data[at:at + value], at + value
        found[key >> 3].append(value)
    return found


class Pprof:
    def __init__(self, packed):
        profile = fields(gzip.decompress(packed))
        strings = [string.decode() for string in profile[6]]
        self.start_ns, self.duration_ns = profile[9][0], profile[10][0]
        self.totals = collections.Counter()
        self.labels = collections.defaultdict(set)
        for sample in map(fields, profile[2]):
            at = 0
            for kind in profile[1]:
                value, at = varint(sample[2][0], at)
                self.totals[strings[fields(kind)[1][0]]] += value
            for label in map(fields, sample[3]):
                self.labels[strings[label[1][0]]].update(strings[text] for text in label[2])
        comments = [strings[index].split(" ", 2) for index in profile[13]]
        self.events = {event["name"]: event for event in (json.loads(c[2]) for c in comments if c[1] == "event")}


Request = collections.namedtuple("Request", "time status headers series")


class Receiver:
    """Gives the answers in `script` in turn, and then 200. An answer is a status, or "stall"."""

    def __init__(self, script=(), certificate=None):
        self.script, self.requests, self.certificate, self.port = list(script), [], certificate, 0
        self.start()

    def start(self):
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/push.v1.PusherService/Push"
                body = fields(self.rfile.read(int(self.headers["Content-Length"])))
                series = [({fields(pair)[1][0].decode(): fields(pair)[2][0].decode() for pair in one[1]},
                           Pprof(fields(one[2][0])[1][0])) for one in map(fields, body[1])]
                status = receiver.script.pop(0) if receiver.script else 200
                receiver.requests.append(Request(time.monotonic(), status, self.headers, series))
                if status == "stall":
                    self.rfile.read(1)
                    return
                self.send_response(status)
                self.send_header("Retry-After", "3" if status == 429 else "0")
                self.end_headers()
                self.wfile.write(f"you sent {self.headers['Authorization']}".encode())

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self.server.server_port
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def answered(self, status):
        """By the window's start."""
        return {request.series[0][1].start_ns: request for request in self.requests if request.status == status}
