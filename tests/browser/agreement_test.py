"""The page works out metrics, margins, changes and colours for any frame. It must agree with the reports."""
import json
import pathlib
import random
import re
import subprocess
import tempfile
import unittest

import chromium
from stored_profiles import stored_profile

EVENTS = ("cycles", "instructions", "rare")
METRICS = {"work": "instructions/cycles", "waste": "(rare+1000)/max(cycles,instructions)",
           "rate": "cycles/duration_time"}
# For each function, what `answer` gives for its sums.
FOR_EACH_FUNCTION = """
    return Object.fromEntries([...Array(data.pathCount).keys()].map((path) => {
      const sums = new Float64Array(slotCount);
      addPath(sums, path);
      const name = data.names[paths.names[paths.starts[path + 1] - 1]];
      return [name, %s];
    }));"""


class AgreementTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = pathlib.Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        draw = random.Random(1)
        for side in ("now", "base"):
            rows = {f"main;f{number}": (draw.randrange(1, 400), draw.choice([0, 3, 40, 500]) + number % 3, 0)
                    for number in range(40)}
            rows |= {f"main;f{number}": (draw.randrange(2000, 9000), draw.randrange(2000, 9000), 0)
                     for number in range(40, 80)}
            (cls.folder / f"{side}.pb").write_bytes(stored_profile(rows, EVENTS, unsampled=2_000_000))
        cls.browser = cls.enterClassContext(chromium.start())

    def report(self, *arguments):
        """Opens the page, and returns the JSON and the SVG's colours."""
        metrics = ",".join(map("=".join, METRICS.items()))
        subprocess.run(["pmuagent", "report", "now.pb", "--sort=symbol", "-M", metrics, *arguments,
                        "-o", "out.html", "-o", "out.json", "-o", "out.svg"], cwd=self.folder, check=True)
        self.browser.get("about:blank")
        self.browser.get((self.folder / "out.html").as_uri())
        svg = (self.folder / "out.svg").read_text()
        return (json.loads((self.folder / "out.json").read_text()),
                dict(re.findall(r'<title>(f\d+)\n[^<]*</title><rect [^>]*fill="([^"]*)"', svg)))

    def in_page(self, answer):
        return self.browser.execute_script(FOR_EACH_FUNCTION % answer)

    def test_metrics_and_their_margins(self):
        rows = {row["keys"]["symbol"]: row for row in self.report()[0]["rows"]}
        found = self.in_page("data.metrics.map((metric) => [metric.name, metricIn(metric, sums)])")
        self.assertEqual(len(found), 80)
        for function, metrics in found.items():
            self.assertEqual([name for name, _ in metrics], list(METRICS))
            for name, shown in metrics:
                row = rows[function]
                for ours, theirs in ((shown["value"], row["metrics"][name]), (shown["margin"], row["margins"][name])):
                    self.assertAlmostEqual(ours, theirs, delta=1e-6 * abs(theirs), msg=f"{name} of {function}")
                self.assertEqual(shown["isUncertain"], name in row["uncertain"], f"{name} of {function}")

    def test_which_changes_are_noise(self):
        rows = {row["symbol"]: row for row in self.report("--base=base.pb")[0]["comparison"]["rows"]}
        found = self.in_page("[changeOfRate(0, sums), changeOfRatio(data.ratios[0], sums), "
                             "changeOfMetric(data.metrics[0], sums)].map((change) => change.verdict)")
        self.assertEqual({verdict for verdicts in found.values() for verdict in verdicts}, {"change", "noise"})
        for function, verdicts in found.items():
            row = rows[function]
            changes = row["self"]["cycles"], row["ratios"]["instructions"], row["metrics"]["work"]
            self.assertEqual(verdicts, [change["verdict"] for change in changes], function)

    def test_colours(self):
        for arguments in (["--value=work"], ["--base=base.pb"], ["--base=base.pb", "--value=work"]):
            fills = self.report(*arguments)[1]
            found = self.in_page("makeColourings()[firstColouringFor(data.width)].colour(name, sums)")
            self.assertGreater(len(set(fills.values())), 3)
            self.assertEqual({function: found[function] for function in fills}, fills, arguments)
