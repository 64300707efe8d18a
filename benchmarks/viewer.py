"""The size of the viewer's page for 1,500 stock-days with memos, and how quickly Chromium opens and filters it.

python benchmarks/viewer.py

Each memo is 30 words drawn by Zipf's law from 5,000, so that no two are alike and they compress worse than prose.
"""

import random
import statistics
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from harness import report, require

import retail_audit as ra

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from browser_helpers import chromium

_LETTERS = random.Random(0)
WORDS = [
    "".join(_LETTERS.choices("etaoinshrdlcumwfgypb", k=min(9, 2 + rank.bit_length() // 2))) for rank in range(5000)
]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, 5001)))
# Sets a control as a user would, and gives the milliseconds until the frame after the change is drawn.
CHANGE = """async ([selector, value]) => {
    const control = document.querySelector(selector), start = performance.now();
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    return performance.now() - start;
}"""
CHANGES = {
    "a common word": ("#search", WORDS[0]),
    "a rare word": ("#search", WORDS[4000]),
    "a phrase": ("#search", f'"{WORDS[0]} {WORDS[1]}"'),
    "a symbol": ('[name="is.symbol"]', "SIM003"),
    "a result": ('[name="max.ex_ante"]', "-50"),
}


def reply(prompt: str, seed: int) -> str:
    lots = random.Random(seed)
    return f"{' '.join(lots.choices(WORDS, cum_weights=WEIGHTS, k=30))}.\nACTION: {lots.randrange(2)}"


def measure(page: Path, repeats: int = 5) -> tuple[float, dict[str, float]]:
    """The median seconds until the page is ready, and until each change is drawn."""
    ready, changes = [], {name: [] for name in CHANGES}
    with chromium() as browser:
        for _ in range(repeats):
            tab, start = browser.new_page(), time.perf_counter()
            tab.goto(page.as_uri())
            tab.wait_for_selector("body[data-ready] .decision")
            ready.append(time.perf_counter() - start)
            require(tab.inner_text("#count b") == "1,500 stock-days", "the page does not list every stock-day")
            for name, (selector, value) in CHANGES.items():
                before = tab.inner_text("#count")
                changes[name].append(tab.evaluate(CHANGE, [selector, value]) / 1000)
                require(tab.inner_text("#count") != before, f"filtering by {name} changed nothing")
                tab.evaluate(CHANGE, [selector, ""])
            tab.close()
    return statistics.median(ready), {name: statistics.median(seconds) for name, seconds in changes.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = ra.generate("sim:dates=60,stocks=25", Path(folder, "run"), model=f"{__file__}:reply")
        started = time.process_time()
        page = ra.view(run, Path(folder, "page.html"))
        written, megabytes = time.process_time() - started, page.stat().st_size / 1e6
        ready, changes = measure(page)
    work, slowest = "The viewer, on 57,000 decisions with memos", max(changes.values())
    report(work, f"written in {written:.0f} CPU-seconds", f"{megabytes:.1f} MB", "under 15 MB", megabytes < 15)
    report("Opening it", "the median of 5", f"{ready:.2f} s", "2 s", ready <= 2)
    each = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in changes.items())
    report("Filtering it", each, f"{slowest:.3f} s at most", "0.2 s", slowest <= 0.2)
