"""Tables as LaTeX."""

import shutil
import subprocess

import pytest
from latex_helpers import compile_tables, needs_tex

from retail_audit.core.estimate import Estimate
from retail_audit.reports.latex import as_latex
from retail_audit.reports.tables import BPS, PERCENT, Label, Listing, Row, Table

LOSS = Estimate(estimate=-30.24, low=-1042.3, high=18.1, n=1500)
MARKUP = [r"\oops{ $x_1$ 50% & #2", "[1] ~^|<b>", "*star", '--flag "quoted"', "\\end{tabular}", "}"]
FOREIGN = ["Größe café Łódź", "α≤β → ±1", "买入 📈", "Москва", "a\x1b[31m\u202eb", "line\n\nbreak"]


def test_a_small_table_is_plain_booktabs_with_true_minus_signs():
    table = Table(
        "key", "Timing", [Row("gpt-4 -1", LOSS), Row("a part", Estimate(reason="too few"), part=True)], last="n"
    )
    assert as_latex(table).splitlines()[1:] == [
        r"\begin{tabular}{@{}lrrr@{}}",
        r"\toprule",
        r"Timing & estimate & 95\% interval & n \\",
        r"\midrule",
        r"gpt-4 -1 & $-$30.2 & $-$1,042.3 to +18.1 & 1,500 \\",
        r"\quad a part & n/a & too few &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_every_kind_of_figure_gets_a_minus_and_no_text_does():
    row = [Label("x -1"), -2, PERCENT.cell(-0.5), BPS.bracketed(LOSS), "2020-06-01"]
    latex = as_latex(Listing("key", list("abcde"), [row]))
    assert r"x -1 & $-$2 & $-$50.0\% & $-$30.2 ($-$1,042.3 to +18.1) & 2020-06-01 \\" in latex


def test_latex_is_ascii_whatever_the_memo():
    latex = as_latex(Listing("key", ["memo"], [["caf\u00e9 \u2192 \u4e70 \U0001f4c8"]]))
    assert latex.isascii()
    assert r"caf\'{e} $\rightarrow$ {[}U+4E70{]}" in latex


def test_rows_cannot_swallow_a_bracket_or_a_blank_line():
    latex = as_latex(Listing("key", ["a", "b"], [["[1] 50% & #2", "x\n\ny~^"]]))
    assert r"{[}1{]} 50\% \& \#2 & x  y\textasciitilde{}\textasciicircum{} \\" in latex.splitlines()


def test_a_table_too_wide_for_a_line_is_split_with_each_interval_beside_its_figure():
    columns = ["Policy", *(head for number in range(7) for head in (f"Gap{number}", "95% interval"))]
    latex = as_latex(Listing("key", columns, [["mine", *[BPS.cell(LOSS.estimate), BPS.interval(LOSS)] * 7]]))
    rows = [line for line in latex.splitlines() if line.startswith("mine")]
    assert len(rows) > 1 and all(row.count("30.2 & $-$1,042.3") == row.count("30.2") for row in rows)
    assert sum(row.count("30.2") for row in rows) == 7


def test_an_interval_stays_under_its_figure_beside_a_name_that_wraps():
    latex = as_latex(Listing("key", list("abcd"), [["a long name " * 9, *[BPS.bracketed(LOSS)] * 3]]))
    [row] = [line for line in latex.splitlines() if "1,042.3" in line]
    assert "a long name" in row and row.count(r"$-$30.2 \\ ($-$1,042.3") == 3


@needs_tex
def test_any_text_compiles_fits_the_line_and_reads_as_it_was_given(tmp_path):
    texts = [*MARKUP, *FOREIGN, "f" * 64, "word " * 4000, ""]
    figures = [BPS.bracketed(LOSS)] * 6
    tables = {
        "names": Listing("key", ["Name", "Gap"], [[text, BPS.cell(-1)] for text in MARKUP + FOREIGN]),
        "memos": Listing("key", ["Step", "Memo"], list(enumerate(texts))),
        "headings": Listing("key", ["", *texts[:-2]], [["row", *[BPS.cell(-1)] * len(texts[:-2])]]),
        "pivot": Listing("key", list("abcdefg"), [[text, *figures] for text in texts[:-2]]),
        "estimates": Table("key", MARKUP[0], [Row(text, Estimate(reason=text), part=True) for text in texts], last="n"),
        "no-rows": Listing("key", ["a", "b"], []),
    }
    assert compile_tables({name: as_latex(table) for name, table in tables.items()}, tmp_path) == {}
    if not shutil.which("pdftotext"):
        pytest.skip("it compiles, but pdftotext is not installed to read it back")
    command = ["pdftotext", "-layout", "-l", "1", tmp_path / "tables.pdf", "-"]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for text in ("50% & #2", "|<b>", "*star", '--flag "quoted"', "\\end{tabular}", "[U+4E70]", "\N{MINUS SIGN}1.0"):
        assert text in page
