"""This agent beside another build of it, which $BENCH_OTHER names. Both run at once, so they share the noise."""
import concurrent.futures
import contextlib
import os
import statistics
import time

import measure
import overhead


def together(agents, arguments):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: measure.run([agents[name], *arguments.format(name).split()]), agents))


def row(title, rounds):
    """Each round has the usage of this agent, and then that of the other."""
    def medians(field):
        return [statistics.median(getattr(usage, field) for usage in side) for side in zip(*rounds)]

    shares = [100 * this.cpu_seconds / other.cpu_seconds for this, other in rounds]
    return (title, *medians("cpu_seconds"), overhead.with_range(shares), *medians("peak_mb"))


def daemons(agents):
    """Rounds of two windows each, after two in which they warm up."""
    interval = int(os.environ.get("BENCH_INTERVAL", 60))
    with measure.background(overhead.MIXED), contextlib.ExitStack() as stack:
        running = [stack.enter_context(measure.background(
            f"exec {agent} daemon --allow-pid-namespace --spool {name} --interval {interval} "
            "-e '{cpu-clock,page-faults}'")) for name, agent in agents.items()]
        looks = []
        for _ in range(4):
            time.sleep(2 * interval)
            looks.append([measure.look_at(agent.pid)[0] for agent in running])
    return [[measure.spent_between(first, last) for first, last in zip(*pair)] for pair in zip(looks, looks[1:])]


if __name__ == "__main__":
    if "BENCH_OTHER" not in os.environ:
        raise SystemExit("set BENCH_OTHER to the absolute path of another build of pmuagent")
    both = {"this": "pmuagent", "other": os.environ["BENCH_OTHER"]}
    overhead.prepare()
    with measure.bpf_timing():
        with measure.background(overhead.COMPILES) as loop:
            rows = [row("Compiles at 999 Hz for 12 s", [
                together(both, f"-e cpu-clock -F 999 -d 12 -p {loop.pid} -o {{}}.folded") for _ in range(7)])]
        with measure.background("exec sleep 100") as idle:
            rows.append(row("A second on an idle target", [
                together(both, f"-e cpu-clock -d 1 -p {idle.pid}") for _ in range(9)]))
        rows.append(row("Two windows of the daemon", daemons(both)))
    measure.table("This agent beside the other, as medians",
                  ("", "CPU s", "The other's", "% of the other's", "Peak MB", "The other's"), rows)
