"""A chart's pixels never change, and `show` saves the very file that a model was sent."""

import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import journal
from PIL import Image, features

import retail_audit as ra
from retail_audit.renderers.line_chart import draw_chart

# Both were made by the first release, which drew every label afresh and had Pillow write the file.
PIXELS = "51f64e9e00b058e4"
ARCHIVED_HASH, ITS_ZLIB = "6296fb99917b32d4", "1.2.13"


def paths():
    """Short and long, flat and wild, whole and cut."""
    random = np.random.default_rng(0)
    for minutes in [1, 2, 3, 5, 10, 11, 37, 60, 230, 390, 1440] * 12:
        moves = random.integers(-99, 100, minutes) * (random.random(minutes) < random.choice([0, 0.1, 1, 1, 1]))
        yield 100 + np.cumsum(moves) / 10 ** random.integers(2, 7), random.choice([None, None, None, 2, 40])


def pixels(path):
    image = Image.open(io.BytesIO(draw_chart(*path)))
    assert (image.mode, image.size, image.info) == ("RGB", (512, 384), {})
    return hashlib.sha256(image.tobytes()).digest()


def short_hash(png):
    return hashlib.sha256(png).hexdigest()[:16]


def test_the_pixels_are_those_of_the_first_release_from_any_thread():
    with ThreadPoolExecutor(8) as threads:
        assert hashlib.sha256(b"".join(threads.map(pixels, paths()))).hexdigest()[:16] == PIXELS


def test_every_checksum_in_the_file_holds():
    Image.open(io.BytesIO(draw_chart(np.linspace(100, 101, 30), None))).verify()


@pytest.fixture
def shown(tmp_path):
    """Shows a run's first step, as if it had this hash. Gives the saved chart, and whether it is said to differ."""
    model = ra.ModelSettings(name="py:test_chart_files:always_long", input="chart")
    run = ra.generate("sim:dates=1,stocks=1", tmp_path / "run", model=model, settings=ra.RunSettings(horizon=120))
    records = journal(run)
    call = records[0]["calls"][0]

    def show(image_hash):
        call["image_hash"] = image_hash
        (run / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        text = ra.show(run, step=1, charts_to=tmp_path)
        return (tmp_path / "chart-001.png").read_bytes(), "may differ" in text

    return show, call["image_hash"]


def always_long(prompt, images):
    return "ACTION: 1"


def test_a_chart_is_saved_in_whichever_encoding_was_archived(shown):
    show, todays_hash = shown
    png, doubted = show(todays_hash)
    assert (short_hash(png), doubted) == (todays_hash, False)
    Image.open(io.BytesIO(png)).save(older := io.BytesIO(), "PNG", compress_level=3)
    assert show(short_hash(older.getvalue())) == (older.getvalue(), False)
    assert show("0" * 16) == (png, True)


@pytest.mark.skipif(features.version("zlib") != ITS_ZLIB, reason="another zlib writes other bytes")
def test_a_chart_archived_by_the_first_release_still_verifies(shown):
    png, doubted = shown[0](ARCHIVED_HASH)
    assert (short_hash(png), doubted) == (ARCHIVED_HASH, False)
