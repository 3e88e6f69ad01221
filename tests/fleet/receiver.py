"""A stand-in for Pyroscope and a Collector, and readers of pprof and OTLP that share no code with the agent."""
import collections
import gzip
import http.server
import json
import re
import ssl
import threading
import time
import urllib.error
import urllib.parse
import urllib.request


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
        value, at = (data[at:at + 8], at + 8) if key & 7 == 1 else varint(data, at)
        if key & 7 == 2:
            value, at = data[at:at + value], at + value
        found[key >> 3].append(value)
    return found


def numbers(occurrences):
    """Of a repeated field, which may be packed."""
    found = []
    for value in occurrences:
        at = 0
        found += [value] if isinstance(value, int) else []
        while isinstance(value, bytes) and at < len(value):
            number, at = varint(value, at)
            found.append(number)
    return found


Mapping = collections.namedtuple("Mapping", "id has_functions offsets")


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
        locations = list(map(fields, profile[4]))
        self.mappings = [Mapping(strings[mapping[6][0]], any(mapping[7]),
                                 [one[3][0] - mapping[2][0] + mapping[4][0]
                                  for one in locations if one[2] == mapping[1]])
                         for mapping in map(fields, profile[3])]
        comments = [strings[index].split(" ", 2) for index in profile[13]]
        self.events = {event["name"]: event for event in (json.loads(c[2]) for c in comments if c[1] == "event")}


# The fields of OTLP's messages by number, under their names in JSON. A list is a repeated field.
VALUE = {1: ("stringValue", str), 3: ("intValue", int)}
PROFILE = {1: ("sampleType", {1: ("typeStrindex", int), 2: ("unitStrindex", int)}),
           2: ("samples", [{1: ("stackIndex", int), 2: ("attributeIndices", [int]), 4: ("values", [int])}])}
OTLP = {1: ("resourceProfiles", [{1: ("resource", {1: ("attributes", [{1: ("key", str), 2: ("value", VALUE)}])}),
                                  2: ("scopeProfiles", [{2: ("profiles", [PROFILE])}])}]),
        2: ("dictionary", {1: ("mappingTable", [{4: ("filenameStrindex", int), 5: ("attributeIndices", [int])}]),
                           2: ("locationTable", [{1: ("mappingIndex", int), 4: ("attributeIndices", [int]),
                                                  3: ("lines", [{1: ("functionIndex", int)}])}]),
                           3: ("functionTable", [{1: ("nameStrindex", int)}]), 5: ("stringTable", [str]),
                           6: ("attributeTable", [{1: ("keyStrindex", int), 2: ("value", VALUE)}]),
                           7: ("stackTable", [{1: ("locationIndices", [int])}])})}


def decode(value, kind):
    if kind in (int, str):
        return value.decode() if kind is str else value
    found = fields(value)
    return {name: numbers(found[tag]) if inner == [int] else
            [decode(one, inner[0]) for one in found[tag]] if isinstance(inner, list) else decode(found[tag][-1], inner)
            for tag, (name, inner) in kind.items() if tag in found}


OtlpSample = collections.namedtuple("OtlpSample", "type value attributes frames")


class Otlp:
    """Takes a request as protobuf, or as the Collector's JSON. A frame is its name and its attributes."""

    def __init__(self, request):
        request = decode(request, OTLP) if isinstance(request, bytes) else request
        self.tables, self.samples = request["dictionary"], []
        for name in "mappingTable", "locationTable", "functionTable", "stringTable", "attributeTable", "stackTable":
            assert self.tables[name][0] in ("", {}, {"value": {}}), name
        for of_resource in request.get("resourceProfiles", []):
            resource = {self.text(one, "key"): self.text(one["value"], "stringValue")
                        for one in of_resource["resource"]["attributes"]}
            for profile in of_resource["scopeProfiles"][0]["profiles"]:
                for sample in profile["samples"]:
                    locations = self.entry("stack", sample, "stackIndex")["locationIndices"]
                    self.samples.append(OtlpSample(
                        self.entry("string", profile["sampleType"], "typeStrindex"), int(sample["values"][0]),
                        resource | self.attributes(sample), [self.frame(index) for index in reversed(locations)]))

    def entry(self, table, message, field):
        return self.tables[table + "Table"][message.get(field, 0)]

    def text(self, message, field):
        """The Collector moves a resource's texts into the table."""
        return message.get(field) or self.entry("string", message, field + "Strindex")

    def attributes(self, message):
        attributes = (self.tables["attributeTable"][index] for index in message.get("attributeIndices", []))
        return {self.entry("string", one, "keyStrindex"): str(*one["value"].values()) for one in attributes}

    def frame(self, index):
        location = self.tables["locationTable"][index]
        names = [self.entry("string", self.entry("function", line, "functionIndex"), "nameStrindex")
                 for line in location.get("lines", [])]
        mapping = self.entry("mapping", location, "mappingIndex")
        return "".join(names), self.attributes(location) | self.attributes(mapping)


Request = collections.namedtuple("Request", "time status headers series")


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(200 if status == "web page" else status)
        if status == "web page":
            self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Retry-After", "3" if status == 429 else "0")
        self.end_headers()
        self.wfile.write(body)

    def forward(self, body=None):
        request = urllib.request.Request(self.server.receiver.upstream + self.path, body, dict(self.headers))
        try:
            with urllib.request.urlopen(request) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def do_GET(self):
        if self.server.receiver.script_of_queries:
            return self.answer(self.server.receiver.script_of_queries.pop(0), b"")
        if self.server.receiver.upstream:
            return self.answer(*self.forward())
        asked = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        wanted = re.findall(r'(\w+)="(.*?)"', asked["query"])
        ticks = sum(profile.totals[asked["query"].split(":")[1]] for labels, profile in self.server.receiver.kept
                    if all(labels.get(name, "") == value for name, value in wanted)
                    and int(asked["from"]) <= profile.start_ns // 10**6 <= int(asked["until"]))
        self.answer(200, json.dumps({"flamebearer": {"numTicks": ticks}}).encode())

    def do_POST(self):
        receiver, body = self.server.receiver, self.rfile.read(int(self.headers["Content-Length"]))
        series = []
        if self.path != "/v1development/profiles":
            assert self.path == "/push.v1.PusherService/Push"
            series = [({fields(pair)[1][0].decode(): fields(pair)[2][0].decode() for pair in one[1]},
                       Pprof(fields(one[2][0])[1][0])) for one in map(fields, fields(body)[1])]
        status = receiver.script.pop(0) if receiver.script else 200
        reply = f"you sent {self.headers['Authorization']}".encode()
        if len({str(labels) for labels, _ in receiver.kept + series}) > receiver.most_series:
            status, reply = 429, b"Maximum active series limit exceeded"
        if status == 200 or "keep" in str(status):
            receiver.kept += series
            receiver.otlp += [] if series else [gzip.decompress(body)]
            if receiver.upstream:
                assert self.forward(body)[0] == 200
        receiver.requests.append(Request(time.monotonic(), status, self.headers, series))
        if status == "keep and answer late":
            time.sleep(1)
            self.answer(200, b"")
        elif "stall" in str(status):
            self.rfile.read(1)
        elif status == "flood":
            self.flood()
        elif status != "keep and hang up":
            self.answer(status, reply if series else b"")

    def flood(self):
        self.answer(200, b"")
        sent = 0
        try:
            while sent < 1 << 30:
                sent += self.wfile.write(bytes(1 << 16))
        except OSError:
            pass
        self.server.receiver.flooded_bytes = sent

    def log_message(self, *_):
        pass


class Receiver:
    """Gives the answers in `script` in turn, and then 200. With `upstream` it passes on what it keeps.

    An answer is a status, "web page", "stall", "flood", "keep and stall", "keep and answer late" or "keep and hang up".
    """

    def __init__(self, script=(), certificate=None):
        self.script, self.certificate, self.port = list(script), certificate, 0
        self.requests, self.kept, self.otlp, self.script_of_queries = [], [], [], []
        self.most_series, self.upstream, self.flooded_bytes = 5000, None, 0
        self.start()

    def start(self):
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.server.receiver, self.port = self, self.server.server_port
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def answered(self, status):
        return [request for request in self.requests if request.status == status]

    def totals(self):
        """Of the events, in all that it has kept."""
        totals = sum((profile.totals for _, profile in self.kept), collections.Counter())
        del totals["reserved"]
        return totals
