"""Merging many profiles, and the page of a large one."""
import os
import pathlib
import random
import sys
import time

import measure

sys.path.append(str(pathlib.Path(__file__).parent.parent / "browser"))
import chromium  # noqa: E402


def make_profile(name, stacks, seed):
    """Distinct stacks of 10 to 50 frames. Each begins as an earlier one does."""
    generator = random.Random(seed)
    made = [["app", "main"]]
    with open("made.folded", "w") as folded:
        for number in range(stacks):
            depth = generator.randint(10, 50)
            stack = generator.choice(made)[:max(2, depth - generator.randint(2, 12))]
            stack += [f"module::function_{generator.randrange(20000)}" for _ in range(depth - len(stack))]
            made.append(stack)
            print(";".join(stack), generator.randint(1, 100), file=folded)
    measure.run(["pmuagent", "report", "made.folded", "-o", name])


def merging():
    for seed in range(100):
        make_profile(f"{seed}.pb.gz", 1000, seed)
    rows = []
    for files, distinct in ((100, 10), (1000, 10), (1000, 100)):
        folder = f"{files}-{distinct}"
        os.mkdir(folder)
        for number in range(files):
            os.link(f"{number % distinct}.pb.gz", f"{folder}/{number}.pb.gz")
        usage = measure.run(["pmuagent", "report", folder, "-o", "merged.pb.gz"])
        rows.append((files, distinct * 1000, usage.seconds, usage.cpu_seconds, round(usage.peak_mb)))
    measure.table("Merging files of 1,000 stacks", ("Files", "Stacks in the result", "s", "CPU s", "Peak MB"), rows)


def page():
    def timed(action):
        start = time.monotonic()
        action()
        browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        return time.monotonic() - start

    def press(*keys):
        return timed(lambda: browser.execute_script(
            "for (const key of arguments) document.getElementById('scroller')"
            ".dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))", *keys))

    rows = []
    with chromium.start() as browser:
        for stacks in (10_000, 100_000):
            make_profile("large.html", stacks, 1)
            path = pathlib.Path("large.html").resolve()
            rows.append((stacks, path.stat().st_size / 1e6, timed(lambda: browser.get(path.as_uri())),
                         press(*["ArrowDown"] * 4, "Enter"), press("i"), press("h")))
    measure.table("The page, in seconds until it is drawn",
                  ("Distinct stacks", "MB", "Open", "Zoom", "Invert", "Histogram"), rows)


if __name__ == "__main__":
    merging()
    page()
