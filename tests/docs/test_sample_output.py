"""The docs' `console` blocks hold what their commands really print.

A page's blocks run in order, in a folder that has the examples and the studies. A block with `title="NAME"` is saved
there as that file. In the output, a line of `...` stands for any lines, and a decimal's last digit may be one out.
Blocks marked `sh` are not run, since they need a model, a key or the reader's own data.
"""

import re
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$')
DECIMAL = re.compile(r"([+-]?\d+\.\d+)")
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if "```console" in page.read_text(encoding="utf-8")
]


def commands(block):
    """Each command's words, and the output that is shown after it."""
    for part in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
        command, _, shown = part.partition("\n")
        yield shlex.split(command), shown


def same_line(shown, printed):
    ours, theirs = (DECIMAL.split(" ".join(line.split())) for line in (shown, printed))
    return ours[::2] == theirs[::2] and all(
        abs(Decimal(one) - Decimal(other)) <= Decimal(10) ** Decimal(one).as_tuple().exponent
        for one, other in zip(ours[1::2], theirs[1::2], strict=True)
    )


def matches(shown, printed):
    """Whether the lines shown are the lines printed, apart from those that a `...` leaves out."""
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(matches(shown[1:], printed[start:]) for start in range(len(printed) + 1))
    return bool(printed) and same_line(shown[0], printed[0]) and matches(shown[1:], printed[1:])


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_shows_what_its_commands_print(page, cli, service, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", service.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", service.url)
    for folder in ("examples", "studies"):
        shutil.copytree(ROOT / folder, folder)
    ran = 0
    for language, title, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(block, encoding="utf-8")
        if language != "console":
            continue
        for (program, *arguments), shown in commands(block):
            assert program == "retail-audit"
            printed = cli(*arguments, status=2 if re.search(r"(?m)^Error: ", shown) else 0).output
            assert matches(lines(shown), lines(printed)), f"{shlex.join(arguments)} prints:\n{printed}"
            ran += 1
    assert ran


def test_the_tutorial_and_every_guide_are_checked():
    assert {ROOT / "docs" / "tutorial.md", *(ROOT / "docs" / "guides").glob("*.md")} <= set(PAGES)


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("alpha -6.1 on 30 dates\nundetected", True),
        ("alpha -6.2 on 30 dates\n...", True),
        ("...\nundetected", True),
        ("alpha -6.3 on 30 dates\n...", False),
        ("alpha +6.1 on 30 dates\n...", False),
        ("alpha -6.1 on 31 dates\n...", False),
        ("...\nadverse", False),
        ("undetected", False),
    ],
)
def test_only_marked_gaps_and_a_last_digit_may_differ(shown, agrees):
    assert matches(lines(shown), ["alpha  -6.1 on 30 dates", "undetected"]) is agrees
