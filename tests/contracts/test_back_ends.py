"""One contract for the local back ends, on real models. vLLM's half runs wherever vLLM is installed."""

import io
import json
import os
import re
from copy import copy
from importlib.util import find_spec

import pytest
import torch
import transformers
from helpers import by_cell, journal, stand_in
from PIL import Image
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionTransformer

import retail_audit as ra
from retail_audit.core.model import FINISHED, TOKEN_LIMIT, TOO_LONG, Message, Request
from retail_audit.models.registry import load_model

pytestmark = pytest.mark.model

TEXT, VISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"
DAYS = "sim:dates=2,stocks=1,minutes=40"
SCHEMA = {
    "type": "object",
    "properties": {
        "side": {"enum": ["buy", "sell"]},
        "sizes": {
            "type": "array",
            "items": {"type": "integer", "minimum": 3, "maximum": 7},
            "minItems": 2,
            "maxItems": 2,
        },
    },
    "required": ["side", "sizes"],
    "additionalProperties": False,
}
needs_vllm = pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM is not installed")


class Loaded:
    """A model that stays loaded across tests."""

    def __init__(self, back_end, source, shown, latent):
        self.name, self.source = f"{back_end}:{source}", source
        self.tolerance = 1e-4 if back_end == "hf" else 0.08  # vLLM runs in 16 bits.
        self.own = {"dtype": "float32"} if back_end == "hf" else {"dtype": "bfloat16", "options": {"top_k": 50}}
        engine = {"context": 2048, "engine_options": {"enforce_eager": True}} if back_end == "vllm" else {}
        backend = ra.BackendSettings(**engine)
        self.model = load_model(ra.ModelSettings(name=self.name, input=shown, latent=latent, **self.own), backend)
        self.requests = {}

    def complete(self, requests):
        self.requests |= {(request.prompt_hash(), request.image_hash()): request for request in requests}
        return self.model.complete(requests)

    def close(self):
        pass

    def generate(self, out, memory=None, data=DAYS, **model):
        with pytest.MonkeyPatch.context() as patch:
            stand_in(patch, lambda *settings: self, pinned=True)
            settings = ra.ModelSettings(name=self.name, **self.own, **model)
            return ra.generate(data, out, model=settings, settings=ra.RunSettings(memory=memory))

    def asked(self, call):
        return self.requests[call["prompt_hash"], call.get("image_hash")]


def loaded(source, shown, latent=None):
    @pytest.fixture(scope="class", params=["hf", pytest.param("vllm", marks=needs_vllm)])
    @staticmethod
    def fixture(request):
        before = dict(os.environ)
        one = Loaded(request.param, source, shown, latent)
        yield one
        one.model.close()
        os.environ.clear()
        os.environ.update(before)

    return fixture


@pytest.fixture(scope="module", autouse=True)
def each_network_looks_at_an_image_once():
    """That takes seconds, and these tests show the same few images again and again. Networks share nothing."""
    forward = Idefics3VisionTransformer.forward

    def remembering(self, pixel_values, patch_attention_mask, **options):
        seen = vars(self).setdefault("seen", {})
        key = pixel_values.cpu().numpy().tobytes(), patch_attention_mask.cpu().numpy().tobytes()
        if key not in seen:
            seen[key] = forward(self, pixel_values, patch_attention_mask, **options)
        return copy(seen[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Idefics3VisionTransformer, "forward", remembering)
        yield


def ask(text, images=(), **options):
    return Request((Message("user", text, images),), **options)


def square(colour):
    Image.new("RGB", (64, 64), colour).save(file := io.BytesIO(), "PNG")
    return (file.getvalue(),)


def chance_of_long(logits, tokenizer):
    return logits[0, -1, tokenizer.convert_tokens_to_ids(["1", "0"])].softmax(0)[0].item()


class TestText:
    back_end = loaded(TEXT, "text")

    @torch.inference_mode()
    def test_probabilities_match_a_plain_forward_pass(self, back_end, tmp_path):
        network = transformers.AutoModelForCausalLM.from_pretrained(TEXT, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(TEXT)
        for record in journal(back_end.generate(tmp_path, reply="action", summary=True)):
            messages = [{"role": "user", "content": back_end.asked(record["calls"][0]).messages[0].text}]
            text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + "ACTION: "
            inputs = tokenizer(text, return_tensors="pt", add_special_tokens=False)
            expected = chance_of_long(network(**inputs, logits_to_keep=1).logits, tokenizer)
            assert record["probability"] == pytest.approx(expected, abs=back_end.tolerance)
            assert record["calls"][0]["input_tokens"] == inputs.input_ids.shape[1]

    def test_a_mixed_batch_keeps_its_order_and_survives_an_over_long_prompt(self, back_end):
        finished, too_long, cut, stopped, chosen = back_end.complete(
            [
                ask("What is the capital of France?", max_tokens=40),
                ask("word " * 9000, max_tokens=4),
                ask("Describe a stock market at length.", max_tokens=5),
                ask("Count.", prefill="1, 2, 3,", stop=("5",), max_tokens=12),
                ask("Count.", prefill="1, 2, 3, ", choices=("9", "4")),
            ]
        )
        assert ("Paris" in finished.text, finished.stop_reason) == (True, FINISHED)
        assert "<|im_end|>" not in finished.text
        assert (too_long.text, too_long.stop_reason) == (None, TOO_LONG)
        assert (cut.stop_reason, cut.output_tokens) == (TOKEN_LIMIT, 5)
        assert (stopped.text, stopped.stop_reason) == (" 4, ", FINISHED)
        assert (chosen.text, sum(chosen.probabilities.values())) == ("4", pytest.approx(1))

    def test_a_schema_holds_even_when_sampling_and_the_seed_decides(self, back_end):
        requests = [ask("Write a poem.", schema=SCHEMA, max_tokens=40, temperature=1.5, seed=seed) for seed in range(6)]
        replies = back_end.complete(requests)
        for reply in replies:
            order = json.loads(reply.text)
            assert (reply.stop_reason, list(order)) == (FINISHED, ["side", "sizes"])
            assert order["side"] in ("buy", "sell")
            assert [3 <= size <= 7 for size in order["sizes"]] == [True, True]
        assert len({reply.text for reply in replies}) > 1
        assert [reply.text for reply in back_end.complete(requests)] == [reply.text for reply in replies]

    def test_a_json_reply_is_a_decision_unless_it_is_cut_off(self, back_end, tmp_path):
        for record in journal(back_end.generate(tmp_path, reply="json", max_tokens=48)):
            [call] = record["calls"]
            assert re.match(r'\{"memo": ?"', call["text"])
            assert record["action"] == (json.loads(call["text"])["action"] if call["stop_reason"] == FINISHED else None)

    def test_memory_shows_the_models_own_last_note(self, back_end, tmp_path):
        records = by_cell(back_end.generate(tmp_path, memory=1, reply="action", max_tokens=10, temperature=1.0))
        assert len({record["memo"] for record in records}) > 3
        for at, record in enumerate(records):
            text = back_end.asked(record["calls"][1]).messages[0].text
            earlier = re.findall(r"oldest first:\n- (.*)\n\nYour note for", text, re.DOTALL)
            assert earlier == ([records[at - 1]["memo"]] if record["step"] > 1 else [])
            assert f"this decision:\n{record['calls'][0]['text'].strip()}\n" in text


class TestVision:
    back_end = loaded(VISION, "chart")

    @pytest.fixture(scope="class")
    @staticmethod
    def network():
        return transformers.AutoModelForImageTextToText.from_pretrained(VISION, dtype=torch.float32)

    @pytest.mark.parametrize("shown", ["chart", "joint"])
    @torch.inference_mode()
    def test_a_chart_gives_the_probability_of_a_plain_forward_pass(self, back_end, network, tmp_path, shown):
        records = journal(
            back_end.generate(tmp_path, data="sim:dates=1,stocks=1,minutes=30", input=shown, reply="action")
        )
        assert len({record["probability"] for record in records}) > 1  # With a chart alone, only the image differs.
        request = back_end.asked(records[-1]["calls"][0])
        processor = transformers.AutoProcessor.from_pretrained(VISION, do_image_splitting=False)
        content = [{"type": "image"}, {"type": "text", "text": request.messages[0].text}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        image = Image.open(io.BytesIO(request.images[0]))
        inputs = processor(text=text + "ACTION: ", images=[image], return_tensors="pt")
        expected = chance_of_long(network(**inputs, logits_to_keep=1).logits, processor.tokenizer)
        assert records[-1]["probability"] == pytest.approx(expected, abs=back_end.tolerance)
        assert records[-1]["calls"][0]["input_tokens"] == inputs["input_ids"].shape[1]

    def test_it_reads_the_image_and_an_over_long_prompt_loses_no_other(self, back_end):
        schema = {"enum": ["red", "blue"]}
        red, too_long, blue = back_end.complete(
            [
                ask("What colour is this image?", square("red"), max_tokens=12),
                ask("word " * 9000, square("red"), max_tokens=4),
                ask("What colour is this image?", square("blue"), max_tokens=12, schema=schema),
            ]
        )
        assert ("red" in red.text.lower(), too_long.stop_reason, blue.text) == (True, TOO_LONG, '"blue"')


class TestSoftTokens:
    back_end = loaded(TEXT, "text", latent="any")
    images, network = (), transformers.AutoModelForCausalLM

    def test_the_embeddings_of_words_act_as_those_words(self, back_end):
        tokenizer = transformers.AutoTokenizer.from_pretrained(back_end.source)
        table = self.network.from_pretrained(back_end.source).get_input_embeddings().weight.detach().float().numpy()
        written, soft = [], []
        for country in (" France?", " Japan?"):
            vectors = tuple(table[tokenizer(country, add_special_tokens=False).input_ids])
            reply = {"max_tokens": 9} if written else {"prefill": "It is", "choices": (" Tokyo", " Paris")}
            written.append(ask("What is the capital of" + country, self.images, **reply))
            soft.append(ask("What is the capital of", self.images, soft_tokens=vectors, **reply))
        found = back_end.complete(soft)
        assert found[0].text == " Paris"
        for reply, expected in zip(found, back_end.complete(written), strict=True):
            assert (reply.text, reply.input_tokens) == (expected.text, expected.input_tokens)
            assert (reply.probabilities or {}) == pytest.approx(expected.probabilities or {}, abs=back_end.tolerance)


class TestSoftTokensWithAChart(TestSoftTokens):
    back_end = loaded(VISION, "chart", latent="any")
    images, network = square("red"), transformers.AutoModelForImageTextToText


def test_a_text_model_refuses_a_chart(tmp_path):
    with pytest.raises(ra.InputError, match="cannot read images"):
        ra.generate(DAYS, tmp_path, model=ra.ModelSettings(name=f"hf:{TEXT}", input="chart"))
