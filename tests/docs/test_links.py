"""Every relative link in the docs leads to a file, a heading, or a name that the linked module defines."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))


def links(page):
    """The text, the file and the anchor of each relative link."""
    for text, target in re.findall(r"\[([^\[\]]*)\]\(([^)]+)\)", prose(page)):
        if not target.startswith("https://"):
            path, _, anchor = target.partition("#")
            yield text, (page.parent / path).resolve() if path else page.resolve(), anchor


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def defined_names(module):
    names = set()
    for node in ast.parse(module.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign):
            names.update(map(ast.unparse, node.targets))
        elif isinstance(node, ast.AnnAssign):
            names.add(ast.unparse(node.target))
    return names


def broken_links(page):
    for text, path, anchor in links(page):
        if not path.exists():
            yield f"{text}: no file {path.name}"
        elif anchor and anchor not in anchors(path):
            yield f"{text}: no heading {anchor}"
        elif path.suffix == ".py" and re.fullmatch(r"`\w+`", text) and text.strip("`") not in defined_names(path):
            yield f"{text}: not in {path.name}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_broken(page):
    assert list(broken_links(page)) == []


def test_each_kind_of_broken_link_is_found(tmp_path):
    (tmp_path / "code.py").write_text("def here(): ...")
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[ok](#a-b-c) [`here`](code.py) [x](gone.md) [y](#gone) [`gone`](code.py)")
    assert list(broken_links(page)) == ["x: no file gone.md", "y: no heading gone", "`gone`: not in code.py"]


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert {page.resolve() for page in PAGES[1:] if page != index} <= {path for _, path, _ in links(index)}


def test_the_pages_that_the_code_mentions_exist():
    files = [
        path
        for folder in ("retail_audit", "benchmarks", "examples", "studies")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".js", ".toml")
    ]
    named = {name for path in files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
