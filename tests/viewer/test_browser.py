"""The viewer's page, driven in Chromium. `visit` fails a test on any console message or request to a network."""

import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import FIXTURES
from log_helpers import daily
from playwright.sync_api import expect

import retail_audit as ra

NARRATOR = f"{Path(__file__).parents[2] / 'examples' / 'narrator.py'}:reply"
DATA = "sim:dates=8,stocks=2,minutes=130"
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}
MARKUP = '</script><script>alert(1)</script><img src=x onerror="alert(2)"><!-- &amp; {{ 7*7 }}'

expect.set_options(timeout=20_000)  # A busy machine is slow, and a passing check does not wait.


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    told, trend = (
        ra.generate(DATA, folder / "told", model=NARRATOR),
        ra.generate(DATA, folder / "trend", policy="trend"),
    )
    return SimpleNamespace(
        table=ra.export(told),
        trend=ra.export(trend),
        one=ra.view(told, folder / "one.html"),
        two=ra.view([told, trend], folder / "two.html"),
    )


def listed(page):
    """The symbol and the date of each row."""
    return [tuple(text.split()[:2]) for text in page.locator("#episodes .row").all_inner_texts()]


def days_of(table):
    return list(dict.fromkeys(zip(table.symbol, table.date, strict=True)))


def expect_decision(page, row):
    expect(page.locator("#episode h2")).to_have_text(f"{row.symbol} on {row.date}")
    expect(page.locator("#place")).to_have_text(f"Decision {row.step} of 12")
    card = page.locator(".decision").first
    expect(card.locator(".action")).to_have_text("Long" if row.action else "Flat")
    expect(card.locator(".said .text").first).to_have_text(row.memo)
    expect(card).to_contain_text(f"{1e4 * row['return']:+.1f} bps".replace("-", "−"))


def test_a_search_narrows_the_list_and_leads_to_each_match(made, visit):
    page, found = visit(made.one), made.table[made.table.memo.str.contains("breakout.*Patience")]
    assert 1 < len(days_of(found)) < 16
    page.keyboard.press("/")
    page.keyboard.type("PATIENCE breakout")
    assert listed(page) == days_of(found)
    expect(page.locator("#count")).to_contain_text(f"{len(found)} matching decisions")
    page.keyboard.press("Enter")
    for _, row in found.iterrows():
        expect_decision(page, row)
        expect(page.locator(".decision mark").first).to_have_text("breakout")
        page.keyboard.press("n")
    page.fill("#search", '"air value"')  # In quotes, only whole words match.
    expect(page.locator("#episode")).to_contain_text("No episode matches.")
    page.fill("#search", "(.*")
    assert listed(page) == []


def test_filters_and_sorting(made, visit):
    page, table = visit(made.one), made.table
    page.click("#show-filters")
    page.select_option('[name="is.symbol"]', "SIM002")
    page.fill('[name="min.date"]', "2001-01-03")
    page.fill('[name="min.switches"]', "4")
    days = table.assign(earned=table.action * table["return"]).groupby(["symbol", "date"])
    days = days.agg(switches=("action", lambda actions: actions.diff().abs().sum()), earned=("earned", "sum"))
    kept = days.query("symbol == 'SIM002' and date >= '2001-01-03' and switches >= 4")
    assert listed(page) == kept.index.tolist() != []
    expect(page.locator("#count")).to_have_text(f"{len(kept)} of 16 stock-days")  # Their mean would have hindsight.
    page.get_by_text("Clear the filters").click()
    page.get_by_role("button", name="Earned").click()
    assert listed(page) == days.sort_values("earned").index.tolist()
    page.get_by_role("button", name="Earned").click()
    page.fill('[name="max.earned"]', "0")
    assert listed(page) == days.query("earned <= 0").sort_values("earned", ascending=False).index.tolist()


def test_an_episode_opens_and_steps_by_key_and_by_click(made, visit):
    page = visit(made.one)
    day = made.table.query("symbol == 'SIM002' and date == '2001-01-02'").set_index("step", drop=False)
    page.locator(".row").nth(3).click()
    expect_decision(page, day.loc[1])
    expect(page.locator(".chart .trade")).to_have_count(int(day.action.diff().fillna(day.action).abs().sum()))
    expect(page.locator(".chart .shade")).to_have_count(int((day.action.diff().fillna(day.action) > 0).sum()))
    for key, step in [
        ("ArrowLeft", 1),
        ("ArrowRight", 2),
        ("ArrowRight", 3),
        ("Enter", 3),
        ("End", 12),
        ("ArrowRight", 12),
    ]:
        page.keyboard.press(key)
        expect_decision(page, day.loc[step])
    expect(page.locator(".told")).to_contain_text("Prices so far")
    line = page.locator(".chart .line").bounding_box()
    page.mouse.click(line["x"] + line["width"] * 69 / 129, line["y"] + 5)
    expect_decision(page, day.loc[7])
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#episode h2")).to_have_text("SIM001 on 2001-01-03")
    expect(page.locator(".row[aria-current]")).to_be_focused()


def test_a_decisions_link_opens_it_elsewhere_and_back_returns(made, visit):
    page, row = visit(made.one), made.table.iloc[5 * 12 + 8]
    page.locator(".row").nth(5).click()
    page.locator(".timeline a").nth(8).click()
    expect(page).to_have_url(re.compile("step=9"))
    expect_decision(visit(made.one, "#" + page.url.partition("#")[2]), row)
    page.locator(".row").nth(0).click()
    page.go_back()
    expect_decision(page, row)
    expect(visit(made.one, "#episode=NONE&step=x&sort=y&list=z").locator("#episode")).to_contain_text("does not hold")
    expect(visit(made.one, "#episode=SIM001/2001-01-01&step=13").locator("#cards")).to_contain_text("lacks the")


def test_a_phrase_leads_to_the_decisions_that_say_it(made, visit):
    page = visit(made.one)
    page.get_by_role("link", name="Phrases").click()
    page.get_by_role("link", name="cash is safer").click()
    expect(page.locator("#count")).to_contain_text(f"{made.table.memo.str.contains('Cash is safer').sum()} matching")


def test_a_phrase_is_found_as_often_as_it_was_counted_in_any_script(made, tmp_path, visit):
    memos = {
        "上涨": "价格上涨0.5%",
        "rsi指标": "RSI 指标超买",
        "price > MA": "Price>MA, by +1%",
        "price < MA": "Price < MA, by 1%",
        "+1%": "0%+1% or +1.5%",
        "-1%": "A move of −1%",
        "P/E": "The p / e is high",
        "take profit": "take_profit",
        "can": "I can't. Take. Profit",
        "U.S. stocks": "U.S. stocks can fall",
        "दिन": "अच्छा दिन। दिनभर",
        "상승": "가격이 상승했습니다",
        'the "dip"': 'Buy the "dip" on l\'action',
        "action": "A transaction",
        "20": "20ma, 120 and 20.5",
    }
    table = made.table.assign(memo=[*memos.values()] * 12 + [""] * 12)
    table.to_csv(tmp_path / "table.csv", index=False)
    page = visit(ra.view(tmp_path / "table.csv", tmp_path / "page.html", phrases=list(memos)))
    for place, found in enumerate(ra.phrases(table, list(memos)).phrases):
        page.get_by_role("link", name="Phrases").click()
        page.locator(".phrases a").nth(place).click()
        expect(page.locator("#count")).to_contain_text(f"· {found.said} matching")
        assert found.said == 12, found.phrase


def test_two_runs_are_laid_over_each_other(made, visit):
    page = visit(made.two, "#condition=told&episode=SIM001/2001-01-01")
    page.select_option("#over", "trend")
    for step in range(4):
        actions = ["Long" if table.action[step] else "Flat" for table in (made.table, made.trend)]
        expect(page.locator("#place")).to_contain_text(f"Decision {step + 1} ")
        expect(page.locator(".decision .action")).to_have_text(actions)
        page.click("#after")
    expect(page.locator(".chart .lane")).to_have_count(2)
    page.click("#show-filters")
    page.select_option('[name="is.condition"]', "trend")
    expect(page.locator("#count")).to_contain_text("16 of 32 stock-days · mean")


def test_a_phone_shows_one_pane_at_a_time_in_dark_or_light(made, visit):
    page = visit(made.two, color_scheme="dark", **PHONE)

    def brightness():
        return sum(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))) / 3

    expect(page.locator("#episode")).to_be_hidden()
    page.locator(".row").nth(2).tap()
    expect(page.locator("#list")).to_be_hidden()
    page.tap("#after")
    expect_decision(page, made.table.iloc[2 * 12 + 1])
    assert page.evaluate("[document.documentElement, episode].every((one) => one.scrollWidth <= 375)")
    assert brightness() < 50
    page.tap("#theme")
    assert brightness() > 200
    page.tap(".back")
    expect(page.locator(".row[aria-current]")).to_be_in_viewport()


def test_markup_in_a_memo_a_symbol_or_a_name_stays_text(tmp_path, visit):
    symbol = "<b>A</b>&</script>"
    log = pd.DataFrame({"date": ["2024-04-02", "2024-04-16", "2024-05-01"], "symbol": symbol, "quantity": [9, -5, -4]})
    run = ra.import_log(log.assign(memo=MARKUP), daily((symbol,)), tmp_path / "log")
    (tmp_path / "model.py").write_text(f"def reply(prompt):\n    return {MARKUP + chr(0x202E)!r} + '\\nACTION: 1'\n")
    told = ra.generate("sim:dates=1,stocks=1,minutes=40", tmp_path / "run", model=f"{tmp_path / 'model.py'}:reply")
    page = visit(ra.view({f"</title>{MARKUP}": run, "told": told}, tmp_path / "page.html", phrases=[MARKUP]))
    assert page.title().startswith(f"</title>{MARKUP}")
    expect(page.locator(".decision .said .text")).to_have_text(MARKUP)
    page.get_by_role("link", name=symbol).click()
    expect(page.locator("#episode h2")).to_contain_text(symbol)
    page.get_by_role("link", name="Stock-days").click()
    page.fill("#search", "<img")
    expect(page.locator(".quote mark")).to_have_text("<img")
    expect(page.locator(".decision .said .text").first).to_have_text(MARKUP + "\\u202e")
    page.get_by_role("link", name="Phrases").click()
    expect(page.locator(".phrases a").first).to_have_text(MARKUP)
    assert page.evaluate("[document.scripts.length, document.images.length]") == [4, 0]


def test_every_kind_of_run_can_be_browsed(tmp_path, visit):
    stored = sorted(path.parent for path in FIXTURES.rglob("manifest.json"))
    page = visit(ra.view({str(path.relative_to(FIXTURES)): path for path in stored}, tmp_path / "page.html"))
    lists = page.locator("#tabs a").evaluate_all("(tabs) => tabs.map((tab) => tab.dataset.list)")[:-1]
    assert {"stock-day", "stock-window", "account period", "holding", "market", "trader", "pair", "point"} <= set(lists)
    for name in lists:
        page.click(f'[data-list="{name}"]')
        expect(page.locator("#count")).to_contain_text(name)
        for condition in page.locator('[name="is.condition"] option').all_text_contents()[1:]:
            page.evaluate(
                "(link) => { location.hash = new URLSearchParams(link) }",
                {"list": name, "is.condition": condition, "step": 2},
            )
            expect(page.locator("#episode > .facts")).to_contain_text(condition)
        expect(page.locator(".decision .action").first).to_be_visible()


def test_a_long_list_grows_as_it_is_scrolled_and_a_chart_prompt_is_a_picture(tmp_path, visit):
    (tmp_path / "seer.py").write_text("def reply(prompt, images):\n    return 'I don\\u2019t know.\\nACTION: 1'\n")
    model = ra.ModelSettings(name=f"{tmp_path / 'seer.py'}:reply", input="chart")
    seer = ra.generate("sim:dates=1,stocks=1,minutes=30", tmp_path / "seer", model=model)
    rule = ra.generate("sim:dates=12,stocks=5,minutes=30", tmp_path / "rule", policy="trend")
    page = visit(ra.view([seer, rule], tmp_path / "page.html"))
    expect(page.locator(".picture img")).to_have_js_property("naturalWidth", 512)
    expect(page.locator(".row")).to_have_count(50)
    page.evaluate("scroller.scrollTop = scroller.scrollHeight")
    expect(page.locator(".row")).to_have_count(61)
    page.fill("#search", '"don\'t know"')
    expect(page.locator(".quote mark")).to_have_text("don’t know")


def test_a_rounds_order_leads_to_the_traders_prompt(tmp_path, visit):
    page = visit(ra.view(FIXTURES / "market-v1", tmp_path / "page.html"), "#step=3")
    expect(page.locator(".decision h3")).to_contain_text("Round 2")
    page.locator(".holdings a").nth(1).click()
    expect(page.locator("#episode h2")).to_contain_text("Market 1, trader 2")
    expect(page.locator(".decision h3")).to_contain_text("Round 2")
    expect(page.locator(".told")).to_contain_text("This is round 2 of 3")
