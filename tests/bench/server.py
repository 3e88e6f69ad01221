"""The throughput and latency of Redis on loopback, in rounds with and without the daemon."""
import contextlib
import csv
import os
import socket
import statistics
import subprocess
import time

import measure

ROUNDS = 21
# Windows are twenty times as frequent as usual, so that every round has one.
DAEMON = "exec pmuagent daemon --allow-pid-namespace --spool spool --interval 3 -e '{cpu-clock,page-faults}'"


def load(port, with_daemon):
    """Returns the requests a second, and the 99th percentile of their latency in ms."""
    with measure.background(DAEMON, stderr=subprocess.DEVNULL) if with_daemon else contextlib.nullcontext():
        time.sleep(0.5)
        printed = subprocess.check_output(
            f"taskset -c 1 redis-benchmark -h 127.0.0.1 -p {port} -t set -r 100000 -n 300000 --csv".split(), text=True)
    row, = csv.DictReader(printed.splitlines())
    return float(row["rps"]), float(row["p99_latency_ms"])


def with_quartiles(values, digits):
    low, median, high = (f"{value:,.{digits}f}" for value in statistics.quantiles(values))
    return f"{median} ({low} to {high})"


def main():
    # Debian's redis-server package has only this link, and would start a service.
    os.symlink("/usr/bin/redis-check-rdb", "redis-server")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with measure.background(f"exec taskset -c 0 ./redis-server --bind 127.0.0.1 --port {port} --save ''"):
        results = {False: [], True: []}
        for number in range(ROUNDS):
            for with_daemon in (number % 2 == 0, number % 2 == 1):
                results[with_daemon].append(load(port, with_daemon))
    rows = []
    for column, (name, digits) in enumerate((("Requests a second", 0), ("p99 latency, ms", 2))):
        without, beside = ([result[column] for result in results[key]] for key in (False, True))
        rows.append((name, with_quartiles(without, digits), with_quartiles(beside, digits),
                     with_quartiles([100 * one / other for one, other in zip(beside, without)], 1)))
    measure.table(f"Redis, as the median and quartiles of {ROUNDS} rounds",
                  ("", "Alone", "With the daemon", "% of the same round alone"), rows)


if __name__ == "__main__":
    main()
