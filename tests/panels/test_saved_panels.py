"""A saved panel is read in blocks, and its hash is never taken on trust."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import retail_audit as ra
from retail_audit.panels.intraday import storage
from retail_audit.panels.intraday.panel import panel_hash, sample, take


def plain_hash(panel):
    keys = [[str(date) for date in panel.dates], list(panel.symbols), panel.bar_minutes, panel.session_minutes]
    return hashlib.sha256(json.dumps(keys).encode() + panel.prices.tobytes()).hexdigest()


@pytest.fixture
def panel():
    return ra.build_panel("sim:dates=9,stocks=5,minutes=60")


@pytest.mark.parametrize("rows", [1, 7, 1000])
@pytest.mark.parametrize("decimals", [0, 6])
def test_a_panel_comes_back_whole_from_groups_of_any_size(panel, tmp_path, monkeypatch, rows, decimals):
    monkeypatch.setattr(storage, "_GROUP_ROWS", rows)
    panel = replace(panel, prices=panel.prices.round(decimals))
    storage.save_panel(panel, tmp_path / "panel.parquet")
    loaded = storage.SavedPanel.open(tmp_path / "panel.parquet").load()
    assert (loaded.prices == panel.prices).all()
    assert panel_hash(loaded) == plain_hash(panel)


def test_the_hash_follows_every_change(panel, tmp_path):
    storage.save_panel(panel, tmp_path / "panel.parquet")
    panel.prices[3, 3] += 1
    assert panel_hash(panel) == plain_hash(panel)
    loaded = storage.SavedPanel.open(tmp_path / "panel.parquet").load()
    with pytest.raises(ValueError, match="WRITEABLE"):
        loaded.prices.flags.writeable = True
    for changed in (replace(loaded, prices=loaded.prices * 2), take(loaded, np.arange(len(loaded))[::-1])):
        assert panel_hash(changed) == plain_hash(changed)
    loaded.symbols[0] = "OTHER"
    assert panel_hash(loaded) == plain_hash(loaded)


def test_a_sample_of_every_row_shares_the_prices(panel):
    assert sample(panel, len(panel), 0).prices is panel.prices


def test_a_changed_price_is_noticed_although_no_score_reads_it(panel, tmp_path):
    run = ra.generate(panel, tmp_path / "run", policy="trend")
    table = pq.read_table(run / "sample.parquet")
    panel.prices[-1, 4] += 1
    prices = pa.FixedSizeListArray.from_arrays(panel.prices.ravel(), 60)
    pq.write_table(table.set_column(2, "prices", prices), run / "sample.parquet")
    for command in (ra.score, ra.export):
        with pytest.raises(ra.InputError, match="missing or damaged"):
            command(run)
