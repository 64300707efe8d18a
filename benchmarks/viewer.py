"""The size of the viewer's page for 1,500 stock-days with memos, and how quickly Chromium opens and filters it.

python benchmarks/viewer.py

Each memo is 30 words drawn by Zipf's law from 5,000, so that no two are alike and they compress worse than prose.
"""

import random
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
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


def one_visit(browser: Any, page: Path) -> dict[str, tuple[float, float]]:
    """The seconds until the page is ready and until each change is drawn: by the clock, and of the tab's CPU time."""
    tab = browser.new_page()
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable")

    def cpu_seconds() -> float:
        return next(
            one["value"] for one in session.send("Performance.getMetrics")["metrics"] if one["name"] == "ProcessTime"
        )

    start = time.perf_counter()
    tab.goto(page.as_uri())
    tab.wait_for_selector("body[data-ready] .decision")
    seconds = {"opening": (time.perf_counter() - start, cpu_seconds())}
    require(tab.inner_text("#count b") == "1,500 stock-days", "the page does not list every stock-day")
    require(not tab.inner_text("#notices"), "the page left something out")
    for name, (selector, value) in CHANGES.items():
        listed, used = tab.inner_text("#count"), cpu_seconds()
        seconds[name] = tab.evaluate(CHANGE, [selector, value]) / 1000, cpu_seconds() - used
        require(tab.inner_text("#count") != listed, f"filtering by {name} changed nothing")
        tab.evaluate(CHANGE, [selector, ""])
    tab.close()
    return seconds


def time_page(page: Path) -> None:
    with chromium() as browser:
        visits = [one_visit(browser, page) for _ in range(5)]
    for name in visits[0]:
        clock, cpu = np.median([visit[name] for visit in visits], axis=0)
        work, aim = ("Opening it", 2) if name == "opening" else (f"Filtering by {name}", 0.2)
        report(
            work, f"the median of 5 visits; {cpu:.2f} s of the tab's CPU", f"{clock:.2f} s", f"{aim} s", clock <= aim
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = ra.generate("sim:dates=60,stocks=25", Path(folder, "run"), model=f"{__file__}:reply")
        started = time.process_time()
        page = ra.view(run, Path(folder, "page.html"))
        written, megabytes = f"written in {time.process_time() - started:.0f} CPU-seconds", page.stat().st_size / 1e6
        report("The page for 57,000 decisions with memos", written, f"{megabytes:.1f} MB", "15 MB", megabytes < 15)
        time_page(page)
