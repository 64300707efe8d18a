"""The functions that build a panel, import a log or train a channel say what is wrong with a call."""

import subprocess
import sys

import pytest

import retail_audit as ra

DATA = "sim:dates=2,stocks=2"
CALLS = {
    "build_panel": lambda out, **given: ra.build_panel(DATA, out, **given),
    "import_log": lambda out, **given: ra.import_log("log.csv", "prices.csv", out, **given),
    "pretrain_latent": lambda out, **given: ra.pretrain_latent(DATA, out, **given),
    "train_latent": lambda out, **given: ra.train_latent(DATA, out, encoder="e", **{"model": "hf:m", **given}),
}


@pytest.mark.parametrize("value", [{}, {"seed": 1}])
@pytest.mark.parametrize(
    ("function", "argument", "record"),
    [
        *((function, "bars", "BarSettings") for function in CALLS),
        ("import_log", "settings", "LogSettings"),
        ("pretrain_latent", "settings", "EncoderSettings"),
        ("train_latent", "settings", "ChannelSettings"),
        ("train_latent", "model", "ModelSettings"),
    ],
)
def test_a_dict_in_place_of_settings_is_refused_before_anything_is_written(tmp_path, function, argument, record, value):
    with pytest.raises(ra.InputError, match=f"{argument} is a dict. Give .*retail_audit.{record}"):
        CALLS[function](tmp_path / "out", **{argument: value})
    assert list(tmp_path.iterdir()) == []


def test_training_without_torch_names_the_extra(tmp_path):
    script = """
import sys
sys.modules["torch"] = None
import retail_audit as ra
for train, more in ((ra.pretrain_latent, {}), (ra.train_latent, {"encoder": "e", "model": "hf:m"})):
    try:
        train("sim:", "out", **more)
    except ra.InputError as error:
        print(error)
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert said.stdout.count('needs the "local" extra') == 2, said.stderr
