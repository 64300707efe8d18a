"""A local model on a cluster: a tiny random one, in a folder."""

import json
import shutil
from pathlib import Path

import pytest
import tokenizers
import transformers
from cluster_helpers import Dask
from distributed import Client
from helpers import SMALL, by_cell, stand_in
from tiny_models import tiny

import retail_audit as ra

pytestmark = pytest.mark.model


def save_model(folder):
    letters = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate("?0123456789., ")}, [], unk_token="?")
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="?")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    tokenizer.save_pretrained(folder)
    tiny("llama").save_pretrained(folder)


def test_each_worker_loads_the_run_s_weights_once(cli, tmp_path_factory, monkeypatch):
    def count_loads_and_prefer_float16():
        from retail_audit.models.hf.model import HuggingFaceModel
        from retail_audit.models.local import devices

        load, HuggingFaceModel.loads = HuggingFaceModel.load, []
        HuggingFaceModel.load = lambda *given: HuggingFaceModel.loads.append(given[1].dtype) or load(*given)
        devices.fastest_dtype = lambda device: "float16"  # As on a GPU that the client lacks.

    def loads():
        from retail_audit.models.hf.model import HuggingFaceModel

        return HuggingFaceModel.loads

    def generate(out, name="hf:tiny", dtype="float32", cluster=None, **settings):
        model = ra.ModelSettings(name=name, reply="action", dtype=dtype)
        return ra.generate(SMALL, out, model=model, settings=ra.RunSettings(**settings), cluster=cluster)

    save_model("tiny")
    generate("whole")
    stand_in(monkeypatch, None, pinned=True)
    dask = Dask(tmp_path_factory.mktemp("workers"))
    try:
        dask.keep(2)
        with Client(dask.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            client.run(count_loads_and_prefer_float16)
            for horizon in (10, 20):
                generate(f"run{horizon}", cluster=dask.address, horizon=horizon)
            assert list(client.run(loads).values()) == [["float32"]] * 2
        found, expected = ([record["probability"] for record in by_cell(run)] for run in ("run10", "whole"))
        assert found == pytest.approx(expected, abs=1e-4)

        shutil.copytree("tiny", dask.folder / "theirs")  # The client has no such folder.
        pinned = json.loads((generate("run", "hf:theirs", None, dask.address) / "manifest.json").read_text())["model"]
        assert pinned["dtype"] == "float16"
        assert pinned["revision"] == json.loads(Path("whole/manifest.json").read_text())["model"]["revision"]

        Path("run/decisions.jsonl").unlink()
        generate("other", cluster=dask.address)  # So that the workers let go of the model, which is then edited.
        (dask.folder / "theirs" / "notes.txt").write_text("Edited.")
        with pytest.raises(ra.InputError, match="not the run's model"):
            generate("run", "hf:theirs", None, dask.address)
    finally:
        dask.close()
