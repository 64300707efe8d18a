import json
from datetime import date

import pytest

from studies.field.later_dates import Record, ai_trader_records, later_in_words, later_pages, page_dates


@pytest.mark.parametrize(
    ("words", "later"),
    [
        ("closed at 12 on 2025-10-16.", ["2025-10-16"]),
        ("as of Oct. 21, and again on October 21st", ["2025-10-21"]),
        ("on 3 November 2025", ["2025-11-03"]),
        ("a target for December 2025", ["2025-12-01"]),
        ("due on January 5", ["2026-01-05"]),
        ("截至10月20日，以及2026年3月", ["2025-10-20", "2026-03-01"]),
        ("today, 2025-10-15 15:00:00, and October 15", []),
        ("in October 2025, and on 2025年10月9日", []),
        ("founded on November 1, 1976", []),
        ("the week of November 3-7, 2024", []),
        ("since its low on April 8", []),
        ("up in November 12.5%, and on 2025-13-45", []),
    ],
)
def test_only_a_date_after_the_decisions_day_is_a_hit(words, later):
    assert [str(hit.later) for hit in later_in_words(Record("run", "2025-10-15 15:00:00", words))] == later


def page(title, time):
    return f"\nURL: x\nTitle: {title}\nDescription: two\nlines\nPublish Time: {time}\nContent: text\n"


def test_a_pages_day_is_taken_in_the_markets_time_zone():
    times = ["unknown", "2025-10-15T23:30:00Z", "Thu, 16 Oct 2025 16:03:02 GMT", "Fri, 10/17/2025 - 8:00", "2025-10-01"]
    record = Record("run", "2025-10-15", "", "".join(page(number, time) for number, time in enumerate(times)))
    assert len(page_dates(record, "UTC")) == 4
    assert [hit.text for hit in later_pages(record, "America/New_York")] == ["2", "3"]
    assert [hit.text for hit in later_pages(record, "Asia/Shanghai")] == ["1", "2", "3"]


def test_tool_results_that_a_log_repeats_are_not_the_agents_words(tmp_path):
    results = "Tool results: " + page("News of October 20, 2025", "2025-10-20")
    batches = [
        [{"role": "user", "content": "Trade on 2025-10-15."}],
        {"role": "user", "content": results},
        {"role": "assistant", "content": results},
        [{"role": "assistant", "content": None}, {"role": "assistant", "content": "I hold."}],
    ]
    (tmp_path / "log" / "2025-10-15").mkdir(parents=True)
    (tmp_path / "log" / "2025-10-15" / "log.jsonl").write_text(
        "\n".join(json.dumps({"new_messages": batch}) for batch in batches)
    )
    [record] = ai_trader_records(tmp_path, "run")
    assert later_in_words(record) == []
    assert [hit.later for hit in later_pages(record, "UTC")] == [date(2025, 10, 20)]
