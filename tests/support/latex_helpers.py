"""Compiles exported tables with a real TeX, where one is installed."""

import re
import shutil
import subprocess

import pytest

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def compile_tables(tables, folder):
    """Set named tables in an article, in tables.pdf. Return by how many points each that is too wide sticks out."""
    pages = "".join(f"\\typeout{{TABLE {name}}}\n\\noindent\n{latex}\\clearpage\n" for name, latex in tables.items())
    document = f"\\documentclass{{article}}\n\\usepackage{{booktabs}}\n\\begin{{document}}\n{pages}\\end{{document}}\n"
    (folder / "tables.tex").write_text(document, encoding="ascii")
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    logs = (part.split("\n", 1) for part in done.stdout.split("\nTABLE ")[1:])
    widths = {name: re.findall(r"Overfull \\hbox \(([\d.]+)pt", log) for name, log in logs}
    return {name: max(map(float, found)) for name, found in widths.items() if found}
