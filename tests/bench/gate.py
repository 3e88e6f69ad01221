"""How often `report --fail-above 5` is wrong on real runs, on a quiet machine and on a loaded one."""
import collections
import json
import subprocess
import sys

import measure

OUTCOMES = {0: "passes", 2: "cannot tell", 3: "fails"}


def record(name: str, runs: int, memory: int, computing: int) -> None:
    subprocess.run(f"pmuagent -e cpu-clock -r {runs} -o {name}.pb.gz -- gated {memory} {computing}".split(),
                   capture_output=True, check=True)


def percent_of_computing_for_a_fifth() -> int:
    """How much more `computes` has to do for the whole to take 20% longer."""
    record("trial", 10, 100, 100)
    report = json.loads(subprocess.check_output("pmuagent report trial.pb.gz --sort symbol --format json".split()))
    rows = {row["keys"]["symbol"]: row["values"]["cpu-clock"] for row in report["rows"]}
    return round(100 + 20 * sum(rows.values()) / rows["computes"])


def judge(rounds: int, runs: int) -> dict[str, collections.Counter[int]]:
    changes = {"None": (100, 100), "20%, in one function": (100, percent_of_computing_for_a_fifth())}
    statuses: dict[str, collections.Counter[int]] = {change: collections.Counter() for change in changes}
    for _ in range(rounds):
        record("base", runs, 100, 100)
        for change, work in changes.items():
            record("now", runs, *work)
            gate = "pmuagent report --base base.pb.gz now.pb.gz --fail-above 5"
            statuses[change][subprocess.run(gate.split(), capture_output=True).returncode] += 1
    return statuses


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    rows = []
    for machine, count in (("Quiet", 0), ("Loaded", 2)):
        neighbours = [subprocess.Popen(["gated"]) for _ in range(count)]
        for runs in (1, 5):
            for change, statuses in judge(rounds, runs).items():
                rows.append((machine, runs, change, *(statuses[status] for status in OUTCOMES)))
        for neighbour in neighbours:
            neighbour.kill()
    measure.table(f"Verdicts in {rounds} rounds", ("Machine", "Runs a side", "Regression", *OUTCOMES.values()), rows)


if __name__ == "__main__":
    main()
