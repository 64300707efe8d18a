"""How prompts, replies and memory are strung together. test_hf.py runs real models."""

import itertools
import re

import pytest
from helpers import SMALL, ScriptedModel, bars, by_cell, journal, stand_in

import retail_audit as ra
from retail_audit.core.model import Reply


def test_a_failed_reply_is_archived_whole_and_counted_apart_from_flat(tmp_path, monkeypatch):
    texts = itertools.cycle(["Up.\nACTION: 1", "I would rather not.", None])
    ScriptedModel(lambda request: next(texts)).install(monkeypatch)
    found = ra.score(ra.generate(SMALL, tmp_path, model="hf:scripted"))
    assert found.failures == {"no ACTION line": 10, "empty reply": 10}
    assert found.exposure == 1
    assert "Try --reply json" in " ".join(found.warnings)
    assert [record["calls"][0]["text"] for record in journal(tmp_path)[:3]] == [
        "Up.\nACTION: 1",
        "I would rather not.",
        None,
    ]


def test_a_forced_action_follows_the_memo(tmp_path, monkeypatch):
    def script(request):
        return Reply("0", probabilities={"1": 0.25, "0": 0.75}) if request.choices else " Looks weak.\n"

    model = ScriptedModel(script).install(monkeypatch)
    record = journal(ra.generate(SMALL, tmp_path, model=ra.ModelSettings(name="hf:scripted", reply="forced")))[0]
    assert (record["action"], record["probability"], record["memo"]) == (0, 0.25, "Looks weak.")
    assert model.requests[-1].prefill == "MEMO: Looks weak.\nACTION: "


@pytest.mark.parametrize("window", [0, 1, 3])
def test_exactly_the_last_notes_of_the_same_stock_day_are_visible(tmp_path, monkeypatch, window):
    numbers = itertools.count()
    model = ScriptedModel(lambda request: f"n{next(numbers)}n" if request.stop else "ACTION: 1").install(monkeypatch)
    records = by_cell(ra.generate(SMALL, tmp_path, model="hf:scripted", settings=ra.RunSettings(memory=window)))
    prompts = {request.prompt_hash(): request.messages[0].text for request in model.requests}
    for at, record in enumerate(records):
        earlier = [other["memo"] for other in records[at - min(window, record["step"] - 1) : at]]
        for_note, for_decision = (re.findall(r"n\d+n", prompts[call["prompt_hash"]]) for call in record["calls"])
        assert (for_note, for_decision) == (earlier, [*earlier, record["memo"]])


@pytest.mark.parametrize("horizon", [5, 20])
def test_the_wording_follows_the_settings(tmp_path, monkeypatch, horizon):
    model = ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    for summary in (False, True):
        settings = ra.ModelSettings(name="hf:scripted", summary=summary)
        run = ra.generate(SMALL, tmp_path / str(summary), model=settings, settings=ra.RunSettings(horizon=horizon))
        text = model.requests[-1].messages[0].text
        assert set(re.findall(r"(\d+)[ -]minute", text)) == {str(horizon)}
        assert ("In the last" in text) == ("--summary" in str(ra.score(run))) == summary
    *_, before, now = map(float, re.findall(r"\d{2,3}\.\d\d", text))
    direction, size = re.search(r"(rose|fell) ([\d.]+)%", text).groups()
    assert float(size) * (1 if direction == "rose" else -1) == pytest.approx(100 * (now / before - 1), abs=0.02)


def test_show_rebuilds_the_very_prompts_that_were_sent(tmp_path, monkeypatch):
    model = ScriptedModel(lambda request: "1" if request.choices else f"\x1b[31mseed {request.seed}").install(
        monkeypatch
    )
    settings = ra.ModelSettings(name="hf:scripted", reply="forced")
    ra.generate(SMALL, tmp_path, model=settings, settings=ra.RunSettings(stock_days=1, memory=2))
    shown = ra.show(tmp_path).replace("  | ", "")
    assert len(model.requests) == 15
    assert all(request.messages[0].text.replace("\x1b", "\\x1b") in shown for request in model.requests)
    assert "\x1b" not in shown


def test_a_model_resumes_with_its_memory_and_repeats_no_finished_call(tmp_path, monkeypatch):
    def script(request):
        if len(model.requests) == stop_at:
            raise KeyboardInterrupt
        return f"{request.prompt_hash()}" + ("" if request.stop else f"\nACTION: {request.seed % 2}")

    def generate(out, batch_size):
        settings = {"settings": ra.RunSettings(memory=2), "backend": ra.BackendSettings(batch_size=batch_size)}
        return ra.generate(SMALL, tmp_path / out, model="hf:scripted", **settings)

    model, stop_at = ScriptedModel(script).install(monkeypatch), 20
    with pytest.raises(KeyboardInterrupt):
        generate("broken", 4)
    assert len(journal(tmp_path / "broken")) == 8
    model, stop_at = ScriptedModel(script).install(monkeypatch), None
    generate("broken", 3)
    assert len(model.requests) == 2 * (30 - 8)
    assert by_cell(tmp_path / "broken") == by_cell(generate("whole", 16))

    stand_in(monkeypatch, lambda *settings: pytest.fail("loaded the model"))
    generate("broken", 3)


def test_a_coarse_first_bar_is_not_described_as_a_move(tmp_path, monkeypatch):
    model = ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    settings = ra.ModelSettings(name="hf:scripted", summary=True)
    ra.generate(bars(every=10), tmp_path, model=settings)
    first, second = (request.messages[0].text for request in model.requests[:2])
    assert first.endswith("(the close of each 10-minute interval):\n100.00\n\nLong (1) or flat (0)?")
    assert "In the last 10 minutes" in second
