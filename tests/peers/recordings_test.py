"""Reads other people's perf.data files, in the folder $PERF_DATA, and compares with `perf script`."""

import collections
import json
import os
import pathlib
import subprocess
import unittest

FILES = sorted(pathlib.Path(os.environ.get("PERF_DATA", "/nonexistent")).glob("*.data"))


def perf_totals(path):
    script = subprocess.run(["perf", "script", "--force", "-i", path, "-F", "period,event", "-G"],
                            capture_output=True, text=True, check=True).stdout
    periods = collections.defaultdict(list)
    for period, event in map(str.split, script.splitlines()):
        periods[event].append(int(period))
    return sorted((len(each), sum(each)) for each in periods.values())


@unittest.skipUnless(FILES, "PERF_DATA names no folder of .data files")
class Recordings(unittest.TestCase):
    def test_samples_and_periods_are_those_of_perf_script(self):
        for path in FILES:
            with self.subTest(path.name):
                report = subprocess.run(["pmuagent", "report", path, "--format", "json"],
                                        capture_output=True, check=True).stdout
                ours = [(event["samples"], event["attributed"]) for event in json.loads(report)["events"]]
                self.assertEqual(sorted(pair for pair in ours if pair[0]), perf_totals(path))


if __name__ == "__main__":
    unittest.main()
