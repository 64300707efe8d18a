"""Cells keep their numbers, and terms are explained once."""

import csv
import re

from retail_audit.core.estimate import Estimate
from retail_audit.reports.page import Page, Section
from retail_audit.reports.tables import BPS, INTERVAL, PERCENT, Compound, Label, Listing, Row, Table, p_cell
from retail_audit.reports.write import as_csv, as_html

LOSS = Estimate(estimate=-30.2456789, low=-42.3456789, high=-18.1234567)


def rows_of(table):
    return list(csv.DictReader(as_csv(table).splitlines()))


def test_a_listing_has_a_column_for_each_factor_and_bound():
    columns = ["Condition", "Alpha", "Gap", INTERVAL, "Won", "p", "Share"]
    label, won = Label("1. a", {"": "a", "memory": 5, "options": {"k": 1}}), Compound("3 of 4", {"": 3, "of": 4})
    known = [
        label,
        BPS.bracketed(LOSS),
        BPS.cell(LOSS.estimate),
        BPS.interval(LOSS),
        won,
        p_cell(1e-9),
        PERCENT.cell(1 / 3),
    ]
    unknown = ["n/a", BPS.bracketed(Estimate()), BPS.cell(None), "n/a", None, p_cell(None), ""]
    first, second = rows_of(Listing("key", columns, [known, unknown]))
    ends = {"": "-30.2456789", " low": "-42.3456789", " high": "-18.1234567"}
    assert first == {
        **{"Condition": "a", "memory": "5", "options": '{"k": 1}', "Won": "3", "Won of": "4"},
        **{head + end: value for head in ("Alpha", "Gap") for end, value in ends.items()},
        **{"p": "1e-09", "Share": repr(1 / 3)},
    }
    assert second == dict.fromkeys(first, "") | {"Condition": "n/a"}


def test_a_column_of_missing_intervals_keeps_its_bounds():
    assert rows_of(Listing("key", ["Policy", "Gap", INTERVAL], [["a", "n/a", "n/a"]])) == [
        {"Policy": "a", "Gap": "", "Gap low": "", "Gap high": ""}
    ]


def test_a_part_says_what_it_is_a_part_of():
    rows = [Row("Total", LOSS), Row("of which", LOSS, part=True), Row("Other", LOSS), Row("of which", LOSS, part=True)]
    assert [row["part_of"] for row in rows_of(Table("key", "Title", rows, last="n"))] == ["", "Total", "", "Other"]


def test_a_term_is_explained_after_its_first_use_and_only_then():
    league = Listing("key", ["Name", "Calmar"], [["x", "A memo about volatility, which is the model's own text. " * 2]])
    sections = [Section("One", ["Nothing hard.", league]), Section("Two", [league, "IC is the rank correlation."])]
    page = Page(
        title="", subtitle="", headline="A high Sharpe", tone="good", opening=[], warnings=[], sections=sections
    )
    html = as_html(page)
    assert re.findall("<dt>(.*?):", html) == ["Sharpe ratio", "Calmar ratio", "Drawdown"]
    assert html.index("<dt>Sharpe") < html.index("Nothing hard") < html.index("<dt>Calmar") < html.index("<h2>Two")
