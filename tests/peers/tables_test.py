"""Checks plans for described CPUs against the vendors' tables, which it reads and encodes by itself."""

import gzip
import json
import pathlib
import random
import re
import subprocess
import unittest

TABLES = pathlib.Path(__file__).resolve().parents[2] / "build" / "event-tables"
LEVEL_1 = ("frontend_bound", "bad_speculation", "backend_bound", "retiring")
# Any other cause would be a formula that does not parse.
MISSING_HARDWARE = "unknown (PMU or )?event|needs (#|the PMU|retirement|events)|has no term"

# The id, the table's folder, the slots in a cycle, and the table's names for level 1.
CPUS = [
    ("GenuineIntel-6-5E-3", "x86/skylake", 4, "tma_{}"),
    ("GenuineIntel-6-55-7", "x86/cascadelakex", 4, "tma_{}"),
    ("GenuineIntel-6-6A-6", "x86/icelakex", 5, "tma_{}"),
    ("GenuineIntel-6-8C-1", "x86/tigerlake", 5, "tma_{}"),
    ("GenuineIntel-6-8F-8", "x86/sapphirerapids", 6, "tma_{}"),
    ("GenuineIntel-6-CF-2", "x86/emeraldrapids", 6, "tma_{}"),
    ("GenuineIntel-6-AD-1", "x86/graniterapids", 6, None),
    ("GenuineIntel-6-97-2", "x86/alderlake", 6, None),
    ("GenuineIntel-6-B7-1", "x86/alderlake", 6, None),
    ("GenuineIntel-6-AA-4", "x86/meteorlake", 6, None),
    ("AuthenticAMD-25-11-1", "x86/amdzen4", 6, "{}"),
    ("AuthenticAMD-26-2-1", "x86/amdzen5", 8, "{}"),
    ("0x00000000410fd493", "arm64/arm/neoverse-n2-v2", 5, "{}"),
    ("0x00000000410fd400", "arm64/arm/neoverse-v1", 8, "{}"),
    ("0x00000000410fd4f0", "arm64/arm/neoverse-n2-v2", 8, "{}"),
]


def read_table(folder):
    def entries(path):
        return json.loads(gzip.decompress((TABLES / path / "table.json.gz").read_bytes()))

    common = {} if folder.startswith("x86") else {
        entry.get("EventName", entry.get("MetricName")).lower(): entry for entry in entries("arm64")}
    return [common.get(entry.get("ArchStdEvent", "").lower(), {}) | entry for entry in entries(folder)]


def core_events(table):
    return {(entry.get("Unit", ""), entry["EventName"].lower()): entry for entry in table
            if "EventName" in entry and entry.get("Unit", "") in ("", "cpu_core", "cpu_atom")}


def encoding(entry, folder):
    """The fields of the event select registers, as in Intel's SDM and AMD's PPR."""
    def field(name):
        return int(str(entry.get(name, "0")).split(",")[0], 0)

    code = field("EventCode")
    if folder.startswith("arm64"):
        return code, 0
    config = (code & 0xff | code >> 8 << 32 | field("UMask") << 8 | field("EdgeDetect") << 18
              | field("AnyThread") << 21 | field("Invert") << 23 | field("CounterMask") << 24)
    # The kernel takes the fixed counters' events by their general encodings.
    fixed = {"inst_retired.any": 0xc0, "cpu_clk_unhalted.thread": 0x3c, "cpu_clk_unhalted.core": 0x3c,
             "cpu_clk_unhalted.thread_any": 0x20003c}
    return fixed.get(entry["EventName"].lower(), config), field("MSRValue")


def run(*arguments):
    done = subprocess.run(["pmuagent", *arguments, "--format", "json"], capture_output=True, text=True)
    if done.returncode != 0:
        raise AssertionError(f"{arguments}: {done.stderr}")
    return json.loads(done.stdout)


def evsels(plan):
    return [evsel for group in plan["groups"] for evsel in group]


def evaluate(formula, value_of):
    functions = {"min": min, "max": max, "d_ratio": lambda part, whole: part / whole}

    def replace(match):
        word = match[0].replace("\\", "")
        return word if word in (*functions, "if", "else") else f"({value_of(word.lower())!r})"

    formula = re.sub(r"strcmp_cpuid_str\(\w+\)", "#has_fix", formula)
    return eval(re.sub(r"(?<![\w.])[#A-Za-z_](?:[\w.@]|\\.)*", replace, formula), functions)


def plausible_counts(slots, seed):
    """Counts of a million cycles, which keep each fraction between 0 and 1."""
    chance = random.Random(seed)
    front, back, retired, wasted = (1e6 * slots * chance.uniform(0.15, 0.24) for _ in range(4))
    smt = pathlib.Path("/sys/devices/system/cpu/smt/active")
    counts = {"#slots": slots, "#smt_on": int(smt.exists() and smt.read_text()), "#core_wide": 0, "#has_fix": 1,
              "topdown-bad-spec": 1e6 * slots - front - back - retired}
    for value, names in [
        (1e6, "cpu_clk_unhalted.thread ls_not_halted_cyc cpu_cycles"),
        (1e6 * slots, "topdown.slots slots"),
        (front, "idq_uops_not_delivered.core topdown-fe-bound stall_slot_frontend"
                " de_no_dispatch_per_slot.no_ops_from_frontend"),
        (back, "topdown.backend_bound_slots topdown-be-bound stall_slot_backend"
               " de_no_dispatch_per_slot.backend_stalls"),
        (front + back, "stall_slot"),
        (retired, "uops_retired.retire_slots uops_retired.slots topdown-retiring ex_ret_ops op_retired"),
        (retired + wasted, "uops_issued.any de_src_op_disp.all op_spec"),
    ]:
        counts |= dict.fromkeys(names.split(), value)
    if not counts["#smt_on"]:
        counts |= {"cpu_clk_unhalted.one_thread_active": 1e4, "cpu_clk_unhalted.ref_xclk": 1e4}
    return lambda name: counts.setdefault(name, chance.uniform(1e3, 1e4))


@unittest.skipUnless(TABLES.is_dir(), "there are no tables; run scripts/event-tables build/event-tables")
class VendorTables(unittest.TestCase):
    def each_cpu(self, check):
        for cpu_id, folder, slots, names in CPUS:
            with self.subTest(cpu_id):
                check(cpu_id, folder, read_table(folder), slots, names)

    def test_topdown_has_the_tables_encodings(self):
        def check(cpu_id, folder, table, *_):
            events = core_events(table)
            plan = run("plan", "--cpu-id", cpu_id, "-M", "topdown")
            self.assertLessEqual(set(LEVEL_1), {metric["name"] for metric in plan["metric_definitions"]})
            for evsel in evsels(plan):
                pmu, name = evsel["name"].split("/")[:2] if "/" in evsel["name"] else ("", evsel["name"])
                whole_cycles = name.endswith(".whole_cycles")
                entry = events[pmu, name.removesuffix(".whole_cycles")]
                if whole_cycles:
                    entry = entry | {"CounterMask": "6" if folder.endswith("4") else "8"}
                self.assertEqual(evsel["config"], hex(encoding(entry, folder)[0]), name)
        self.each_cpu(check)

    def test_level_1_has_the_values_of_the_tables_formulas(self):
        def check(cpu_id, _, table, slots, names):
            if names is None:
                return  # The table has no such formulas, or a set for each kind of core.
            formulas = {entry["MetricName"].lower(): entry for entry in table if "MetricExpr" in entry}
            count_of = plausible_counts(slots, cpu_id)

            def value_of(name):
                return evaluate(formulas[name]["MetricExpr"], value_of) if name in formulas else count_of(name)

            for ours in run("plan", "--cpu-id", cpu_id, "-M", "topdown1")["metric_definitions"]:
                name = names.format(ours["name"])
                percent = float(re.match(r"[\d.]+", formulas[name]["ScaleUnit"])[0]) * value_of(name)
                self.assertAlmostEqual(100 * evaluate(ours["formula"], count_of), percent, 6, name)
        self.each_cpu(check)

    def test_a_sample_of_events_has_the_tables_encodings(self):
        def check(cpu_id, folder, table, *_):
            events = core_events(table)
            sample = random.Random(cpu_id).sample(sorted(events), 60)
            specs = [f"{pmu}/{name}/" if pmu else name for pmu, name in sample]
            plan = run("plan", "--cpu-id", cpu_id, "-e", ",".join(specs))
            planned = {evsel["name"]: (evsel["config"], evsel["config1"]) for evsel in evsels(plan)}
            for key, spec in zip(sample, specs):
                self.assertEqual(planned[spec], tuple(map(hex, encoding(events[key], folder))), spec)
        self.each_cpu(check)

    def test_every_metric_parses_and_is_supported_or_has_a_cause(self):
        def check(cpu_id, _, table, *__):
            listed = {entry["name"]: entry for entry in run("list", "metrics", "--cpu-id", cpu_id)["events"]}
            for entry in table:
                if "MetricName" not in entry:
                    continue
                pmu, name = entry.get("Unit", ""), entry["MetricName"]
                metric = listed[f"{pmu}/{name}/" if pmu.startswith("cpu_") else name]
                if not metric["supported"]:
                    self.assertRegex(metric["reason"], MISSING_HARDWARE, name)
            supported = [name for name, metric in listed.items() if metric.get("supported")]
            for name in random.Random(cpu_id).sample(supported, 10):
                self.assertTrue(run("plan", "--cpu-id", cpu_id, "-M", name)["groups"], name)
            print(f"{cpu_id}: {len(supported)} of {len(listed)} metrics are supported")
        self.each_cpu(check)


if __name__ == "__main__":
    unittest.main()
