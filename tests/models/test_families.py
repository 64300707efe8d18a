"""Tiny models of the families that the paper audits, in whole runs on `hf:`, against plain forward passes."""

import io
from dataclasses import replace

import pytest
import torch
import transformers
from helpers import by_cell, journal, stand_in
from PIL import Image
from tiny_models import save_family

import retail_audit as ra
from retail_audit.core.model import Message, Request
from retail_audit.models.hf.engines import PlainEngine
from retail_audit.models.hf.kv_cache import SlotEngine
from retail_audit.models.hf.load import load_format, load_network
from retail_audit.models.hf.model import HuggingFaceModel
from retail_audit.models.registry import load_model
from retail_audit.renderers.line_chart import draw_chart

DAYS = "sim:dates=3,stocks=1,minutes=40"
SEEING = ["qwen3_5", "gemma3", "gemma4"]
TEXT = [{"reply": "action", "price_list": "minutes", "summary": True}, {"reply": "forced", "max_tokens": 4}]
CHARTS = [{"reply": "forced", "max_tokens": 4, "input": "joint"}]


class Family:
    """A saved model, which checks each of its own replies against the network's plain passes."""

    def __init__(self, name, folder):
        save_family(name, folder)
        self.settings = ra.ModelSettings(name=f"hf:{folder}", dtype="float32")
        self.chat = load_format(str(folder), self.settings)
        self.plain = load_network(str(folder), self.settings, name in SEEING, torch.device("cpu"))
        self.conditions = TEXT + CHARTS * (name in SEEING)
        self.checked, self._expected = 0, {}

    def load(self):
        self.model = load_model(self.settings, ra.BackendSettings(device="cpu"))
        return self.model

    def complete(self, requests):
        replies = self.model.complete(requests)
        for request, reply in zip(requests, replies, strict=True):
            if request.key() not in self._expected:
                self._expected[request.key()] = self._answer(request)
            if request.choices:
                assert reply.probabilities["1"] == pytest.approx(self._expected[request.key()], abs=1e-4)
            else:
                assert reply.text == self._expected[request.key()]
            self.checked += 1
        return replies

    def close(self):
        pass

    def generate(self, out, batch_size, **condition):
        with pytest.MonkeyPatch.context() as patch:
            stand_in(patch, lambda *_: self)
            backend = ra.BackendSettings(batch_size=batch_size)
            return ra.generate(DAYS, out, model=replace(self.settings, **condition), backend=backend)

    @torch.inference_mode()
    def _answer(self, request):
        """The chance of long, or the greedy reply, with a whole pass for each token."""
        tokenizer, text = self.chat.tokenizer, self.chat.encode(request).text
        if request.images:
            images = [Image.open(io.BytesIO(png)).convert("RGB") for png in request.images]
            inputs = dict(self.chat.processor(text=[text], images=[images], return_tensors="pt"))
        else:
            inputs = {"input_ids": torch.tensor([tokenizer(text).input_ids])}
        written = []
        for _ in range(request.max_tokens):
            logits = self.plain(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1]
            if request.choices:
                return logits[tokenizer.convert_tokens_to_ids(["1", "0"])].softmax(0)[0].item()
            if (token := logits.argmax().item()) in (tokenizer.eos_token_id, self.plain.generation_config.eos_token_id):
                break
            written.append(token)
            shape = inputs["input_ids"].shape
            inputs = {
                name: torch.cat([one, one[:, -1:]], 1) if one.shape == shape else one for name, one in inputs.items()
            }
            inputs["input_ids"][0, -1] = token
        return tokenizer.decode(written)


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    saved = {}
    return lambda name: saved.get(name) or saved.setdefault(name, Family(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def no_slow_path(monkeypatch):
    monkeypatch.delattr(HuggingFaceModel, "_generate")


@pytest.mark.parametrize("name", [*SEEING, "granitemoehybrid"])
def test_replies_are_those_of_plain_passes_in_any_batch_and_order_and_after_a_resume(
    families, name, tmp_path, no_slow_path
):
    family = families(name)
    for batch_size, order in ((3, 1), (2, -1)):
        assert type(family.load()._engine) is SlotEngine
        for number, condition in list(enumerate(family.conditions))[::order]:
            family.generate(tmp_path / f"{number}-{batch_size}", batch_size, **condition)
    calls = 9 * (2 * len(family.conditions) - 1)
    assert family.checked == 2 * calls

    family.load()
    for number, condition in enumerate(family.conditions):
        run = tmp_path / f"{number}-3"
        whole = by_cell(run)
        assert len({round(record["probability"], 3) for record in whole}) > 3
        lines = (run / "decisions.jsonl").read_text().splitlines(keepends=True)
        (run / "decisions.jsonl").write_text("".join(lines[:4]))
        resumed = by_cell(family.generate(run, 3, **condition))
        assert [(one["action"], one.get("memo")) for one in resumed] == [
            (one["action"], one.get("memo")) for one in whole
        ]
    assert family.checked == 2 * calls + 5 * calls // 9


@pytest.mark.parametrize("name", ["qwen3_5", "granitemoehybrid"])
def test_a_recurrent_model_reads_each_price_once(families, name, tmp_path):
    family = families(name)
    engine = family.load()._engine
    records = journal(family.generate(tmp_path, 3, **TEXT[0]))
    ending = "\n\nIn the last 10 minutes the price rose 0.12%. Long (1) or flat (0)?Reply: ACTION: "
    last_prompts = sum(record["calls"][0]["input_tokens"] for record in records if record["step"] == 3)
    assert engine.tokens_computed <= last_prompts + 6 * len(ending)


def chart(seed):
    return (draw_chart(100 + torch.randn(30, generator=torch.Generator().manual_seed(seed)).numpy(), None),)


@pytest.mark.parametrize("name", SEEING)
@pytest.mark.parametrize("padded", [False, True])
def test_one_batch_may_mix_text_with_one_chart_or_several(families, name, padded, no_slow_path):
    family = families(name)
    family.load()._engine._padded = padded
    shown = [(), chart(1), chart(2), chart(1) + chart(2), chart(1)]
    for options in ({"choices": ("1", "0")}, {"max_tokens": 3}):
        replies = family.complete([Request((Message("user", "Long?", images),), **options) for images in shown])
        if "choices" in options:
            assert len({round(reply.probabilities["1"], 4) for reply in replies}) == 4


def test_on_the_slow_path_text_after_a_chart_has_its_own_positions(families):
    family = families("qwen3_5")
    model = family.load()
    model._engine = PlainEngine(model._network)
    before = family.checked
    for images in (chart(1), ()):
        family.complete([Request((Message("user", f"Day {day}.", images),), max_tokens=8) for day in range(3)])
    assert family.checked == before + 6


def test_a_chart_is_looked_at_once_for_all_the_calls_of_a_decision(families, tmp_path):
    family, looks = families("qwen3_5"), []
    family.load()._network.model.visual.register_forward_hook(lambda *_: looks.append(1))
    family.generate(tmp_path, 3, **CHARTS[0])
    assert len(looks) == 9


def test_a_processor_that_needs_torchvision_names_it_and_leaves_text_alone(families, monkeypatch):
    def refuse(*_, **__):
        raise ImportError("\nAutoImageProcessor requires the Torchvision library but it was not found.")

    settings = families("gemma3").settings
    monkeypatch.setattr(transformers.AutoProcessor, "from_pretrained", refuse)
    monkeypatch.setattr("retail_audit.models.hf.load.find_spec", lambda name: None)
    assert load_format(settings.name[3:], settings).processor is None
    with pytest.raises(ra.InputError, match=r"to read charts.*pip install torchvision$"):
        load_format(settings.name[3:], replace(settings, input="chart"))
