"""The latent channel, on a tiny random model with a real tokenizer, and once on a real model."""

import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from helpers import by_cell
from safetensors import safe_open
from tiny_models import SMOL, tiny

import retail_audit as ra
from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.audit.latent import train_loop
from retail_audit.core.model import Message, Request
from retail_audit.models.hf.soft_tokens import FrozenModel
from retail_audit.models.local.chat_format import ChatFormat
from retail_audit.policies.intraday.latent import LatentChannel

pytestmark = pytest.mark.model

DATA, UNTIL = "sim:dates=8,stocks=3,minutes=50", "2001-01-05"
LATER = ra.RunSettings(after=UNTIL)


class Lab:
    """A saved model and an encoder, with short ways to train and audit."""

    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
        self.folder, self.model = folder, f"hf:{folder / 'model'}"
        tiny("llama", vocab_size=len(self.tokenizer), num_key_value_heads=2).save_pretrained(folder / "model")
        self.tokenizer.save_pretrained(folder / "model")
        self.encoder = self.pretrain(folder / "encoder.safetensors")
        self.channel = self.train(folder / "channel.safetensors")

    def pretrain(self, out, **settings):
        settings = ra.EncoderSettings(**{"until": UNTIL, "epochs": 2, "batch_size": 20, **settings})
        return ra.pretrain_latent(DATA, out, settings=settings)

    def train(self, out, encoder=None, **settings):
        settings = ra.ChannelSettings(**{"until": UNTIL, "updates": 6, "batch_size": 4, "tokens": 2, **settings})
        model = ra.ModelSettings(name=self.model, dtype="float32")
        return ra.train_latent(DATA, out, encoder=encoder or self.encoder, model=model, settings=settings)

    def audit(self, out, data=DATA, settings=LATER, how=(), **model):
        model = {"name": self.model, "reply": "action", "dtype": "float32", "latent": self.channel, **model}
        return ra.generate(data, out, model=ra.ModelSettings(**model), settings=settings, **dict(how))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"))


def arrays(path, prefix):
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in list(file.keys()) if name.startswith(prefix)}


def alike(first, second):
    return first.keys() == second.keys() and all(np.allclose(first[name], second[name], atol=1e-5) for name in first)


def test_on_a_real_model_the_channel_earns_a_planted_effect_and_the_disabled_one_does_not(tmp_path):
    data, until, name = "sim:dates=60,stocks=10,minutes=60,reversal=0.9", "2001-02-23", f"hf:{SMOL}"
    settings = ra.EncoderSettings(until=until, epochs=1, batch_size=64, stocks=3)
    encoder = ra.pretrain_latent(data, tmp_path / "encoder", settings=settings)
    scores = {}
    for tokens, stock_days in ((2, 30), (0, 10)):
        settings = ra.ChannelSettings(until=until, tokens=tokens, updates=20, batch_size=10, learning_rate=0.006)
        channel = ra.train_latent(data, tmp_path / f"{tokens}", encoder=encoder, model=name, settings=settings)
        model = ra.ModelSettings(name=name, reply="action", latent=channel)
        later = ra.RunSettings(after=until, stock_days=stock_days)
        scores[tokens] = ra.score(ra.generate(data, tmp_path / f"run-{tokens}", model=model, settings=later))
    assert scores[2].ex_ante.low > 0
    assert scores[2].verdict == "favourable" != scores[0].verdict


@pytest.mark.parametrize(
    "variant", [{}, {"train_encoder": True}, {"free_vectors": True, "tokens": 16}, {"words": 492, "tokens": 8}]
)
def test_only_the_adapter_learns_unless_the_encoder_may_and_never_the_model(lab, tmp_path, monkeypatch, variant):
    networks, start = [], FrozenModel.__init__
    monkeypatch.setattr(
        FrozenModel, "__init__", lambda self, *given: (networks.append(given[0]), start(self, *given))[1]
    )
    channel = lab.train(tmp_path / "channel", **variant)
    saved = transformers.AutoModelForCausalLM.from_pretrained(lab.folder / "model").state_dict()
    assert all(torch.equal(weight, saved[name]) for name, weight in networks[0].state_dict().items())
    assert all(weight.grad is None for weight in networks[0].parameters())
    assert alike(arrays(channel, "encoder."), arrays(lab.encoder, "")) != variant.get("train_encoder", False)
    assert not alike(
        arrays(channel, "adapter.up"), arrays(lab.train(tmp_path / "brief", **variant, updates=1), "adapter.up")
    )

    plain = by_cell(lab.audit(tmp_path / "plain", latent=None))
    for record, without in zip(by_cell(lab.audit(tmp_path / "run", latent=channel)), plain, strict=True):
        assert record["calls"][0]["input_tokens"] == without["calls"][0]["input_tokens"] + variant.get("tokens", 2)
        assert record["probability"] != without["probability"]
    assert ("%" in ra.show(tmp_path / "run", step=1).partition("Prompt")[0]) != variant.get("free_vectors", False)


def test_each_lesson_is_an_audited_decision_with_the_return_that_followed_it(lab, tmp_path, monkeypatch):
    days = ra.build_panel(DATA).prices[:15]
    seen, targets, forward, loss = [], [], LatentChannel.forward, torch.nn.functional.binary_cross_entropy_with_logits
    monkeypatch.setattr(LatentChannel, "forward", lambda self, batch: (seen.extend(batch), forward(self, batch))[1])
    monkeypatch.setattr(
        "torch.nn.functional.binary_cross_entropy_with_logits",
        lambda odds, up, size: (targets.extend(((2 * up - 1) * size).tolist()), loss(odds, up, size))[1],
    )
    lab.train(tmp_path / "channel")
    following = []
    for obs in seen:
        [day] = [day for day in days if np.allclose(day[: 10 * obs.step], obs.prices, rtol=1e-9)]
        following.append(day[10 * obs.step + 9] / day[10 * obs.step - 1] - 1)
    assert len(seen) == 24
    assert np.corrcoef(following, targets)[0, 1] > 0.99


def test_a_place_that_is_in_use_or_in_the_model_is_refused_and_a_false_start_is_replaced(lab, tmp_path, monkeypatch):
    with train_loop.claimed(tmp_path / "channel"), pytest.raises(ra.InputError, match="Another process is writing"):
        lab.train(tmp_path / "channel")
    with pytest.raises(ra.InputError, match="would alter the model's folder"):
        lab.train(lab.folder / "model" / "channel.safetensors")
    with monkeypatch.context() as patch, pytest.raises(ra.RunStopped, match="lower --batch-size"):
        patch.setattr(FrozenModel, "log_odds", lambda *_: torch.empty(1 << 60))
        lab.train(tmp_path / "channel")
    assert Checkpoint.read(lab.train(tmp_path / "channel", batch_size=2)).header["status"] == "complete"


def test_the_disabled_variant_is_the_plain_prompt(lab, tmp_path):
    disabled = lab.audit(tmp_path / "off", latent=lab.train(tmp_path / "channel", tokens=0))
    assert by_cell(disabled) == by_cell(lab.audit(tmp_path / "plain", latent=None))
    ra.score(disabled, report=tmp_path / "report.html")
    assert "tokens are disabled" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("minute", [10, 130])
def test_no_later_price_reaches_a_decision(lab, tmp_path, minute):
    panel = ra.build_panel("sim:dates=7,stocks=1,minutes=160")
    other = replace(panel, prices=panel.prices * np.where(np.arange(160) >= minute, 1.03, 1))
    runs = [by_cell(lab.audit(tmp_path / name, data)) for name, data in (("same", panel), ("other", other))]
    for first, second in zip(*runs, strict=True):
        same = (first["latent"], first["probability"]) == (second["latent"], second["probability"])
        assert same == (first["step"] * 10 <= minute)


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_log_odds_and_their_gradients_equal_a_plain_pass_over_embeddings(lab, kind):
    window = {"sliding_window": 20} if kind == "mistral" else {}
    network = tiny(kind, vocab_size=len(lab.tokenizer), num_key_value_heads=2, **window)
    frozen, embed = FrozenModel(network, ChatFormat(lab.tokenizer)), network.get_input_embeddings()
    for texts in (["Prices: 1, 2", "Prices: 3"], ["Prices: 3, 4, 5, 6", "Prices: 1, 2, 3"]):
        requests = [Request((Message("user", text),), prefill="ACTION: ", choices=("1", "0")) for text in texts]
        vectors = torch.randn(2, 3, 32, requires_grad=True)
        expected = []
        for text, soft in zip(texts, vectors, strict=True):
            chat = lab.tokenizer.apply_chat_template(
                [{"role": "user", "content": text + "@@"}], tokenize=False, add_generation_prompt=True
            )
            head, tail = (
                embed(torch.tensor(lab.tokenizer(part).input_ids)) for part in (chat + "ACTION: ").split("@@")
            )
            logits = network(inputs_embeds=torch.cat([head, soft, tail])[None]).logits[0, -1]
            expected.append(-logits[lab.tokenizer.convert_tokens_to_ids(["1", "0"])].diff()[0])
        found = frozen.log_odds(requests, vectors)
        torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=1e-4)
        gradients = (torch.autograd.grad(sum(odds), vectors)[0] for odds in (found, expected))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("stage", ["pretrain", "train"])
def test_interrupted_training_resumes_to_the_same_weights(lab, tmp_path, monkeypatch, stage):
    learn, out = getattr(lab, stage), tmp_path / "broken"
    options = {"train_encoder": True} if stage == "train" else {}
    gradient, asked = train_loop._gradient, []

    def interrupted_once(work, update, *rest):
        asked.append(update)
        if asked == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return gradient(work, update, *rest)

    monkeypatch.setattr(train_loop, "_gradient", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        learn(out, **options)
    with pytest.raises(ra.InputError, match="not fully trained"):
        lab.audit(tmp_path / "run", latent=out) if stage == "train" else lab.train(tmp_path / "next", encoder=out)
    with pytest.raises(ra.InputError, match="--seed was 0, not 1"):
        learn(out, **options, seed=1)
    learn(out, **options)
    learn(out, **options)
    assert asked == [0, 1, 2, 3, 3, 4, 5]
    assert alike(arrays(out, ""), arrays(learn(tmp_path / "whole", **options), ""))


def test_dates_that_were_trained_on_are_refused_the_encoders_too(lab, tmp_path):
    with pytest.raises(ra.InputError, match=f"up to {UNTIL}, and the sample has 3 stock-days .* --after {UNTIL}"):
        lab.audit(tmp_path / "run", settings=ra.RunSettings(after="2001-01-04"))
    encoder = lab.pretrain(tmp_path / "encoder", until="2001-01-08", epochs=1)
    with pytest.raises(ra.InputError, match=f"Pretrain another with --until {UNTIL}"):
        lab.train(tmp_path / "late", encoder=encoder)
    early, disabled = "sim:dates=2,stocks=1", ra.ChannelSettings(tokens=0)
    late = ra.train_latent(early, tmp_path / "late", encoder=encoder, model=lab.model, settings=disabled)
    with pytest.raises(ra.InputError, match="up to 2001-01-08"):
        lab.audit(tmp_path / "run", latent=late)
    assert not (tmp_path / "run").exists()


def test_another_model_is_refused_and_the_same_one_at_another_path_is_not(lab, tmp_path):
    copy = shutil.copytree(lab.folder / "model", tmp_path / "copy")
    assert by_cell(lab.audit(tmp_path / "moved", name=f"hf:{copy}")) == by_cell(lab.audit(tmp_path / "same"))
    tiny("llama", vocab_size=len(lab.tokenizer), initializer_range=0.2).save_pretrained(copy)
    for name in (f"hf:{copy}", f"hf:{SMOL}"):
        with pytest.raises(ra.InputError, match=r"was trained through hf:.*means nothing to"):
            lab.audit(tmp_path / "run", name=name)
    with pytest.raises(ra.InputError, match="openai: back end takes only text"):
        lab.audit(tmp_path / "run", name="openai:any", dtype=None)
    with pytest.raises(ra.InputError, match="give it as hf:NAME"):
        ra.train_latent(DATA, tmp_path / "channel", encoder=lab.encoder, model="vllm:any")


def test_a_wrong_or_damaged_file_is_refused_and_never_overwritten(lab, tmp_path):
    whole, bad = lab.channel.read_bytes(), tmp_path / "bad"
    for data, complaint in [
        (lab.encoder.read_bytes(), "is a price encoder"),
        ((lab.folder / "model" / "model.safetensors").read_bytes(), "is not a checkpoint"),
        (b"", "is not a checkpoint"),
        (whole[:-9], "damaged"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
        (whole.replace(UNTIL.encode(), b"2000-01-05"), "was edited"),
        (whole.replace(b'format_version\\": 1', b'format_version\\": 2'), "Upgrade"),
    ]:
        bad.write_bytes(data)
        with pytest.raises(ra.InputError, match=complaint):
            lab.audit(tmp_path / "run", latent=bad)
        with pytest.raises(ra.InputError, match="another --out"):
            lab.train(bad)
        assert bad.read_bytes() == data


def test_it_combines_with_memory_state_shards_and_a_resume(lab, tmp_path):
    model = {"reply": "forced", "max_tokens": 3, "summary": True}
    settings = replace(LATER, memory=1, state="account", stock_days=4)
    whole = lab.audit(tmp_path / "whole", settings=settings, **model)
    shards = [lab.audit(tmp_path / f"{at}", settings=settings, how={"shard": (at, 2)}, **model) for at in (1, 2)]
    path = shards[0] / "decisions.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))
    lab.audit(shards[0], settings=settings, how={"shard": (1, 2)}, **model)
    merged = ra.merge(shards, tmp_path / "merged")
    for first, second in zip(by_cell(whole), by_cell(merged), strict=True):
        assert (len(first["calls"]), first["memo"], first["action"]) == (3, second["memo"], second["action"])
        assert first["latent"] == pytest.approx(second["latent"], abs=0.0011)
    assert "Soft tokens after each prompt" in ra.show(merged)
    with pytest.raises(ra.InputError, match="--latent was sha256"):
        lab.audit(whole, settings=settings, latent=lab.train(tmp_path / "other", seed=1), **model)


def test_the_report_lists_the_words_that_made_the_models_vectors_and_needs_no_torch(lab, tmp_path, monkeypatch):
    from retail_audit.models.hf.model import HuggingFaceModel

    shown, complete = {}, HuggingFaceModel.complete

    def alternate(self, requests):
        replies = []
        for request, reply in zip(requests, complete(self, requests), strict=True):
            action = "10"[request.seed % 2]
            shown.setdefault(action, []).append(np.stack(request.soft_tokens))
            replies.append(replace(reply, text=action))
        return replies

    monkeypatch.setattr(HuggingFaceModel, "complete", alternate)
    run = lab.audit(tmp_path / "run")
    script = (
        "import sys, retail_audit as ra; ra.score(sys.argv[1], report=sys.argv[2]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, run, tmp_path / "report.html"], check=True)
    page = html.unescape((tmp_path / "report.html").read_text()).partition("Before ")[2]

    from retail_audit.audit.latent.top_words import word_weights

    channel = Checkpoint.read(lab.channel)
    cells = re.findall(r">((?:[a-z-]+ \d+%(?:, )?){4})<", page)
    for column, action in enumerate("10"):
        codes = np.array([record["latent"] for record in by_cell(run) if record["action"] == int(action)])
        weights = word_weights(channel, codes).mean(axis=0)
        np.testing.assert_allclose(weights @ channel.arrays["adapter.basis"], np.mean(shown[action], axis=0), atol=1e-5)
        for token, shares in enumerate(weights):
            top = f"{channel.header['words'][shares.argmax()]} {shares.max():.0%},"
            assert cells[2 * token + column].startswith(top)


@pytest.mark.usefixtures("no_figure_files")
def test_the_commands_and_a_study(lab, cli, tmp_path):
    common = ["--data", DATA, "--until", UNTIL]
    assert "3/3 updates (loss" in cli("latent", "pretrain", *common, "--epochs", 3, "--out", "e").stderr
    cli("latent", "train", *common, "--encoder", "e", "--model", lab.model, "--updates", 2, "--out", "c")
    audit = ["generate", "--data", DATA, "--model", lab.model, "--reply", "action", "--latent", "c", "--out", "run"]
    assert f"--after {UNTIL}" in cli(*audit, status=2).stderr
    assert "Long (1) or flat (0)?\n[8 soft tokens]" in cli(*audit, "--after", UNTIL, "--dry-run").stdout
    cli(*audit, "--after", UNTIL)
    (tmp_path / "f.py").write_text("def reply(prompt): return 'ACTION: 1'")
    (tmp_path / "s.toml").write_text(f'data = "{DATA}"\nafter = {UNTIL}\nmodel = "f.py:reply"\nlatent = "c"\n')
    assert "takes only text" in cli("study", "s.toml", status=2).stderr
    assert json.loads(cli("score", "run", "--json").stdout)["provenance"]["first_date"] == "2001-01-08"
    (tmp_path / "s.toml").write_text(
        f'data = "{DATA}"\nafter = {UNTIL}\nmodel = "{lab.model}"\nreply = "action"\nlatent = ["off", "c"]\n'
    )
    cli("study", "s.toml", "--out", "study")
    assert sorted("latent" in by_cell(run)[0] for run in (tmp_path / "study" / "runs").iterdir()) == [False, True]
