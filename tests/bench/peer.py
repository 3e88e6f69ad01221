"""The daemon beside the OpenTelemetry eBPF profiler, which $BENCH_PEER names. Both run at once on one load."""
import concurrent.futures
import contextlib
import json
import os
import pathlib
import shlex
import statistics
import subprocess
import sys
import time

import grpc

import measure
import overhead

sys.path.append(str(pathlib.Path(__file__).resolve().parents[1] / "runtimes"))
from harness import builds_of  # noqa: E402
from real_programs import REAL_PROGRAMS  # noqa: E402

INTERVAL = int(os.environ.get("BENCH_INTERVAL", 60))


class Receiver(grpc.GenericRpcHandler):
    """Takes any request, and counts its bytes. An empty message is a valid reply in OTLP."""
    received = 0

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(self.take)

    def take(self, request, context):
        self.received += len(request)
        return b""


@contextlib.contextmanager
def services():
    """Native programs that come and go, and a JVM, Node and Python that stay."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(measure.background(overhead.MIXED))
        for command in ("java", "node", "python3"):
            os.mkdir(command)
            with contextlib.chdir(command):
                program = builds_of(command)[0].program
                words = [program, *REAL_PROGRAMS[command](program, runs=10**9)]
                stack.enter_context(measure.background(shlex.join(map(str, words)), stderr=subprocess.DEVNULL))
        yield


def whole_share():
    report = json.loads(subprocess.check_output(["pmuagent", "report", "spool", "--format=json"]))
    weights = [(stack["values"]["cpu-clock"], "cut_reason" not in stack) for stack in report["stacks"]]
    return sum(weight for weight, is_whole in weights if is_whole) / sum(weight for weight, _ in weights)


def main():
    overhead.prepare()
    subprocess.run("mount -t tracefs none /sys/kernel/tracing".split(), check=True)
    receiver = Receiver()
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [receiver])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    commands = {"pmuagent": f"pmuagent daemon --allow-pid-namespace --spool spool --interval {INTERVAL} -e cpu-clock",
                "OpenTelemetry": f"{os.environ['BENCH_PEER']} -collection-agent 127.0.0.1:{port} -disable-tls "
                                 "-samples-per-second 19"}
    with measure.bpf_timing(), services(), contextlib.ExitStack() as stack:
        agents = [stack.enter_context(measure.background(f"exec {command}")) for command in commands.values()]
        time.sleep(INTERVAL)
        looks = []
        for _ in range(4):
            time.sleep(INTERVAL)
            looks.append([measure.look_at(agent.pid)[0] for agent in agents])
    if not receiver.received:
        raise SystemExit("the peer has sent nothing")
    rounds = [[measure.spent_between(first, last) for first, last in zip(*pair)] for pair in zip(looks, looks[1:])]
    rows = [(name, statistics.mean(usage.share_of_host(usage.cpu_seconds) for usage in usages),
             statistics.mean(usage.share_of_host(usage.bpf_seconds) for usage in usages),
             overhead.with_range([100 * own.cpu_seconds / both[1].cpu_seconds for own, both in zip(usages, rounds)]),
             max(usage.peak_mb for usage in usages)) for name, usages in zip(commands, zip(*rounds))]
    measure.table(f"One event at 19 Hz, in three windows after two to warm up; {whole_share():.1%} of ours is whole",
                  ("", "% of the host's CPU", "Of it BPF", "% of the peer's CPU", "MB with maps"), rows)


if __name__ == "__main__":
    if "BENCH_PEER" not in os.environ:
        raise SystemExit("set BENCH_PEER to the absolute path of the profiler, built with pid namespace translation on")
    main()
