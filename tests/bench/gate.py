"""How often `report --fail-above 5` is wrong on real runs, on a quiet machine and on a loaded one."""
import json
import subprocess
import sys

import measure


def record(name: str, runs: int, memory: int, computing: int) -> None:
    subprocess.run(f"pmuagent -e cpu-clock -r {runs} -o {name}.pb.gz -- gated {memory} {computing}".split(),
                   capture_output=True, check=True)


def with_a_fifth_more(memory: int, computing: int) -> tuple[int, int]:
    """The work for which `computes` makes the whole program take 20% longer."""
    record("trial", 10, memory, computing)
    report = json.loads(subprocess.check_output("pmuagent report trial.pb.gz --sort symbol --format json".split()))
    rows = {row["keys"]["symbol"]: row["values"]["cpu-clock"] for row in report["rows"]}
    return memory, round(computing * (1 + 0.2 * sum(rows.values()) / rows["computes"]))


def judge(rounds: int, runs: int, usual: tuple[int, int]) -> list[str]:
    """How often the same program, and then the slower one, has had each verdict."""
    statuses: dict[tuple[int, int], list[int]] = {usual: [], with_a_fifth_more(*usual): []}
    for _ in range(rounds):
        record("base", runs, *usual)
        for work, seen in statuses.items():
            record("now", runs, *work)
            gate = "pmuagent report --base base.pb.gz now.pb.gz --fail-above 5"
            seen.append(subprocess.run(gate.split(), capture_output=True).returncode)
    return [" / ".join(str(seen.count(status)) for status in (0, 2, 3)) for seen in statuses.values()]


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    rows = []
    for machine, count in (("Quiet", 0), ("Loaded", 2)):
        neighbours = [subprocess.Popen(["gated"]) for _ in range(count)]
        for program, usual, counts in (("Computes", (0, 200), (1, 5)), ("Waits for memory", (100, 100), (1, 5, 20))):
            rows += [(machine, program, runs, *judge(rounds, runs, usual)) for runs in counts]
        for neighbour in neighbours:
            neighbour.kill()
    measure.table("Passes / cannot tell / fails", ("Machine", "Program", "Runs a side", "Unchanged", "20% slower"),
                  rows)


if __name__ == "__main__":
    main()
